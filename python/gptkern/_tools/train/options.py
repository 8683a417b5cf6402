"""What a user asks of a run. Errors name the flags, which are also Python's keywords."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from gptkern._base import checks
from gptkern._base.paths import Source, as_path

Kind = Literal["text", "classes", "responses"]

MAX_BATCH = 2**20
KEPT_WEIGHTS = ("best", "last")
_NONE = "none"
_SHAPE = ("layers", "heads", "width", "characters")
_OF_A_CHECKPOINT = ("revision", "subfolder", "filename", "adapter", "n_heads", "activation")


@dataclass(frozen=True)
class Options:
    """Those that decide the result, beside the model and the data. A run goes on only with them."""

    new: bool = False
    layers: int | None = None
    heads: int | None = None
    width: int | None = None
    characters: bool = False
    context: int | None = None
    column: str | None = None
    label: str | None = None
    prompt: str | None = None
    response: str | None = None
    valid: str | None = None  # only "none": files count by their tokens
    allow_special: bool = False
    steps: int | None = None
    epochs: float | None = None
    batch: int | None = None
    lr: float | None = None
    lora: int | None = None
    last_blocks: int | None = None
    full: bool = False
    dropout: float = 0.0
    seed: int = 0
    dtype: str = "float32"
    keep_weights: str = "best"

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """From a function's arguments. Checked values are plain ones, which JSON can hold."""
        given = {one.name: arguments[one.name] for one in fields(cls)}
        given["valid"] = _NONE if _is_none(given["valid"]) else None
        options = cls(**{name: _checked(name, value) for name, value in given.items()})
        options._check_together()
        return options

    @property
    def kind(self) -> Kind:
        if self.label is not None:
            return "classes"
        return "text" if self.prompt is None else "responses"

    @property
    def may_keep_both(self) -> bool:
        """The weights at the end of a length that the user named are never thrown away."""
        return bool(self.steps or self.epochs) and self.keep_weights == "best" and not self.valid

    def given(self) -> dict[str, Any]:
        """Only those that differ from their defaults, so that later releases can add some."""
        values = ((one, getattr(self, one.name)) for one in fields(self))
        return {one.name: value for one, value in values if value != one.default}

    def _check_together(self) -> None:
        given = self.given()
        for name, needed in [
            *((name, "new") for name in _SHAPE),
            ("prompt", "response"),
            ("response", "prompt"),
        ]:
            if name in given and needed not in given:
                raise ValueError(f"{flag(name)} needs {flag(needed)}")
        for one, other in [
            ("steps", "epochs"),
            ("prompt", "column"),
            ("prompt", "label"),
            ("full", "lora"),
            ("full", "last_blocks"),
            ("new", "lora"),
        ]:
            if one in given and other in given:
                raise ValueError(f"give {flag(one)} or {flag(other)}, not both")


@dataclass(frozen=True)
class Start:
    """The model to start from. With `new`, only its tokenizer counts."""

    model: Source | None
    loading: Mapping[str, Any]  # from_pretrained's options

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Start":
        names = (*_OF_A_CHECKPOINT, "tokenizer")
        return cls(arguments["model"], {name: arguments[name] for name in names})

    def check(self, options: Options) -> None:
        given = [name for name, value in self.loading.items() if value is not None]
        if options.characters and "tokenizer" in given:
            raise ValueError("give --characters or --tokenizer, not both")
        for name in ["model"] * (self.model is not None) + given:
            if options.new and name != "tokenizer":
                raise ValueError(
                    f"{flag(name)} is for a model that exists; a --new one takes --layers, "
                    "--heads and --width"
                )


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def file_names(name: str, files: Source | Iterable[Source] | None) -> list[str]:
    listed = [files] if isinstance(files, str | os.PathLike) else files or []
    if isinstance(listed, bytes) or not isinstance(listed, Iterable):
        raise TypeError(f"{name} must be a path or a list of them, not {checks.describe(files)}")
    return [str(as_path(name, file, "a path or a list of them")) for file in listed]


def _is_none(valid: object) -> bool:
    """The word, which "./none" and a `Path` are not."""
    return isinstance(valid, str | list | tuple) and valid in (_NONE, [_NONE], (_NONE,))


def _checked(name: str, value: Any) -> Any:
    shown = flag(name)
    if name in ("new", "characters", "allow_special", "full"):
        return checks.flag(shown, value)
    if name == "seed":
        return checks.seed(shown, value)
    if name == "dtype":
        return checks.training_dtype(value)
    if name == "keep_weights":
        return checks.choice(shown, value, KEPT_WEIGHTS)
    if name == "dropout":
        return checks.fraction(shown, value)
    if value is None:
        return None
    if name in ("column", "label", "prompt", "response", "valid"):
        return checks.text(shown, value)
    if name in ("epochs", "lr"):
        if checks.number(shown, value) <= 0:
            raise ValueError(f"{shown} must be above 0, not {value}")
        return float(value)
    return checks.integer(shown, value, 1, MAX_BATCH if name == "batch" else 2**31 - 1)
