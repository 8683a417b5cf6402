"""The small files beside a vocabulary: tokenizer_config.json and special_tokens_map.json."""

import json
from collections.abc import Mapping
from typing import Any

from gptkern._text.classes import Json

SETTINGS = "tokenizer_config.json"
CHAT_TEMPLATE = "chat_template.jinja"
_LISTS = ("additional_special_tokens", "extra_special_tokens")


def parse(files: Mapping[str, bytes], name: str) -> Any:
    try:
        return json.loads(files.get(name, b"{}"))
    except ValueError as error:
        raise ValueError(f"{name} is not valid JSON: {error}") from None


def read_settings(files: Mapping[str, bytes]) -> Json:
    """The two files as one. The map wins unless the settings are of the newer, complete form."""
    settings, names = parse(files, SETTINGS), parse(files, "special_tokens_map.json")
    return {**names, **settings} if "added_tokens_decoder" in settings else {**settings, **names}


def with_class(files: Mapping[str, bytes], name: str) -> dict[str, bytes]:
    """The files, with settings that name this tokenizer class."""
    settings = {**parse(files, SETTINGS), "tokenizer_class": name}
    return {**files, SETTINGS: json.dumps(settings, indent=2).encode()}


def chat_template(files: Mapping[str, bytes]) -> str | None:
    """Older folders have it in the settings, where it may be one of several with names."""
    if CHAT_TEMPLATE in files:
        try:
            return files[CHAT_TEMPLATE].decode()
        except UnicodeDecodeError as error:
            raise ValueError(f"{CHAT_TEMPLATE} is not UTF-8 (at byte {error.start})") from None
    found = parse(files, SETTINGS).get("chat_template")
    for one in found if isinstance(found, list) else ():
        if isinstance(one, dict) and one.get("name") == "default":
            found = one.get("template")
    if not isinstance(found, str | None):
        raise ValueError(f"the chat_template in {SETTINGS} is no text, and none is named default")
    return found


def named_tokens(settings: Mapping[str, Any]) -> list[Json]:
    """The special tokens that the settings name, each with any options."""
    named = [value for key, value in settings.items() if key.endswith("_token")]
    for listed in (settings.get(key) or () for key in _LISTS):
        named += listed.values() if isinstance(listed, dict) else listed
    return [
        {"content": token} if isinstance(token, str) else token
        for token in named
        if isinstance(token, str | dict)
    ]
