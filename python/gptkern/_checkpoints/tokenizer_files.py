"""Which files make up a tokenizer, and reading them from a folder or the hub."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gptkern._base.errors import CheckpointError
from gptkern._checkpoints.files import read_json_object, read_text_file
from gptkern._checkpoints.places import Place
from gptkern._text import classes
from gptkern._text.settings import CHAT_TEMPLATE, SETTINGS, parse, with_class

SENTENCEPIECE_NAMES = ("spiece.model", "sentencepiece.bpe.model", "tokenizer.model")
SETTINGS_NAMES = ("added_tokens.json", SETTINGS, "special_tokens_map.json", CHAT_TEMPLATE)
_VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", *SENTENCEPIECE_NAMES)  # best first
FILE_NAMES = (*_VOCABULARIES, "merges.txt", *SETTINGS_NAMES)


def read_files(place: Place, *, download: bool) -> Mapping[str, bytes]:
    """Empty if there is no tokenizer."""
    for name in SETTINGS_NAMES:
        place.find(name, download=download)
    # One at a time, or a cached vocab.json would hide a tokenizer.json that is not cached.
    first = next((name for name in _VOCABULARIES if place.find(name, download=download)), None)
    if first is None or (first == "vocab.json" and not place.find("merges.txt", download=download)):
        return {}
    paths = {name: place.find(name, download=False) for name in FILE_NAMES}
    files = {name: read_file(path) for name, path in paths.items() if path}
    with suppress(ValueError, TypeError, AttributeError):  # reported when the tokenizer is built
        if not parse(files, SETTINGS).get("tokenizer_class"):
            stated = _class_in_config(place, download)
            if stated != classes.GPT2_CLASS and (stated or first == "tokenizer.json"):
                return with_class(files, stated or classes.AS_WRITTEN)
    return files


def read_file(path: Path) -> bytes:
    """An empty chat template is no sign of damage, and must not keep the model from loading."""
    return b"" if path.name == CHAT_TEMPLATE and not path.stat().st_size else read_text_file(path)


def _class_in_config(place: Place, download: bool) -> str | None:
    """Where transformers looks next. It is written into the settings, to travel with them."""
    path = place.find("config.json", download=download)
    try:
        config = read_json_object(path) if path else {}
    except CheckpointError:  # another project's file of that name
        return None
    return config.get("tokenizer_class") or classes.CLASS_OF_MODEL.get(config.get("model_type", ""))
