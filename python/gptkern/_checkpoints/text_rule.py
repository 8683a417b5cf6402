"""How a classifier reads a text. It is stored with the model, so that every route does the same."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from gptkern._base import checks
from gptkern._base.errors import CheckpointError
from gptkern._checkpoints.files import read_json_object
from gptkern._checkpoints.places import Folder, Place

KEY = "gptkern_text_rule"  # in config.json, and in the metadata of an adapter's weights
_VERSION = 1


@dataclass(frozen=True)
class TextRule:
    """By default, what transformers' tokenizer does with `truncation=True`."""

    max_tokens: int | None = None  # None is as many as the model and its tokenizer take
    trim: bool = False  # drops white space at both ends, and unifies accents and line ends
    allow_special: bool = False
    column: str | None = None  # of the table that it was trained on
    plain: bool = False  # keeps line ends; ignores the tokenizer's added tokens and cutting side

    def __post_init__(self) -> None:
        if self.max_tokens is not None:
            checks.integer("max_tokens", self.max_tokens, 1)

    @classmethod
    def stored_in(cls, settings: Mapping[str, Any]) -> "TextRule":
        if KEY not in settings:
            return cls()
        fields = dict(settings[KEY])
        if (version := fields.pop("version", _VERSION)) != _VERSION:
            raise ValueError(f"its {KEY} is version {version!r}, which needs a newer gptkern")
        return checks.structure(fields, cls)

    def settings(self) -> dict[str, Any]:
        return {KEY: {"version": _VERSION, **asdict(self)}}


def unstored(place: Place | None) -> TextRule:
    """For a classifier that gptkern saved before it stored rules: what its command did then."""
    rule = TextRule(trim=True, plain=True)
    if isinstance(place, Folder) and (path := place.find("run.json")):
        with suppress(CheckpointError, KeyError):  # another program's file of that name
            run = read_json_object(path)
            if run["format"] == "gptkern-training-run" and run["labels"]:
                options = run["options"]
                return replace(
                    rule,
                    max_tokens=run["plan"]["context"],
                    allow_special=options.get("allow_special", False),
                    column=options.get("column"),
                )
    return rule
