"""What a run stores, as docs/training.md describes it. Every later release must open it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from gptkern import Trainer
from gptkern._base import checks
from gptkern._base.files import atomic_files, sole_writer
from gptkern._tools.inputs.table import listing
from gptkern._tools.train.options import WORDING
from gptkern._tools.train.plan import Plan

NAME = "run.json"
_FORMAT = "gptkern-training-run"
VERSION = 2


@dataclass(frozen=True)
class TrainingResult:
    """How a run ended.

    Attributes:
        train_loss: The mean of the last 20 steps.
        valid_loss: That of the weights in the folder; None without data to validate on.
        valid_accuracy: Of the same weights; None unless they are a classifier's.
        best_step: The step after which they were kept.
        start_loss: The validation loss before the first step; None for new weights.
    """

    steps: int
    train_loss: float
    valid_loss: float | None
    valid_accuracy: float | None
    best_step: int
    start_loss: float | None = None


@dataclass(frozen=True)
class Validation:
    step: int
    loss: float
    accuracy: float | None


@dataclass
class LoopState:
    """Kept with the trainer's state, so that one rename commits both."""

    tokens: int = 0
    seconds: float = 0.0
    last_losses: list[float] = field(default_factory=list)
    validated_step: int = -1
    last_valid_loss: float | None = None
    valid_losses: dict[str, float] = field(default_factory=dict)  # by the step, from 1 on

    @classmethod
    def of(cls, trainer: Trainer) -> "LoopState":
        return checks.structure(trainer.extra or {}, cls)


@dataclass
class RunRecord:
    options: dict[str, Any]
    model_sha256: str
    files: list[dict[str, str]]
    n_valid_files: int
    labels: list[str]
    plan: Plan
    start_loss: float | None = None
    # Of the weights in the folder. It may be ahead of the saved state, and is then met again.
    best: Validation | None = None
    has_last: bool = False  # set before that subfolder is written
    result: TrainingResult | None = None
    version: int = VERSION

    def other_options(self, options: Mapping[str, Any]) -> Iterator[str]:
        if "dtype" not in self.options and options.get("dtype") == self.plan.dtype:
            options = {**options, "dtype": None}  # naming the type that it has changes nothing
        for name in dict.fromkeys([*self.options, *options]):
            if self.options.get(name) != options.get(name):
                old, new = (_shown(some.get(name)) for some in (self.options, options))
                yield f"{WORDING.name(name)} was {old} and is now {new}"

    def other_inputs(self, new: "RunRecord") -> Iterator[str]:
        if (len(self.files), self.n_valid_files) != (len(new.files), new.n_valid_files):
            yield f"its files were {', '.join(file['name'] for file in self.files)}"
            return
        if self.labels != new.labels:
            yield f"its classes were {listing(self.labels)} and are now {listing(new.labels)}"
        # Version 1 read some texts wrongly, and a new model's characters come from those.
        if self.version > 1:
            yield from self.other_tokens(new)
        may_differ = self.version == 1 and "characters" in self.options
        if self.model_sha256 != new.model_sha256 and not may_differ:
            yield "it began with another model or tokenizer"

    def other_tokens(self, new: "RunRecord") -> Iterator[str]:
        for old, now in zip(self.files, new.files, strict=True):
            if old["sha256"] != now["sha256"]:
                yield f"{now['name']} does not give the tokens that {old['name']} did"


def save(folder: Path, record: RunRecord) -> None:
    content = {"format": _FORMAT, "version": record.version, **asdict(record)}
    # Unlike a lone file's draft, one that a kill leaves here is removed by the next save.
    with sole_writer(folder), atomic_files(folder, [NAME], None) as drafts:
        (drafts / NAME).write_bytes(json.dumps(content, indent=2).encode() + b"\n")


def stored(folder: Path) -> dict[str, Any] | None:
    """The record as it is on disk, in any version."""
    if not (path := folder / NAME).exists():
        return None
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise ValueError(f"{path} was not written by `gptkern train`; give another folder")
    return content


def load(folder: Path) -> RunRecord | None:
    if not (content := stored(folder)):
        return None
    path = folder / NAME
    if (version := content.get("version")) not in range(1, VERSION + 1):
        raise ValueError(
            f"{path} has version {version!r}, and this gptkern reads up to {VERSION}; upgrade it"
        )
    try:
        found = checks.structure(content, RunRecord)
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error.__context__}") from None
    # Before plans had a type, it stood only among the options.
    found.plan = replace(found.plan, dtype=found.options.get("dtype", found.plan.dtype))
    return found


def _shown(value: object) -> str:
    return "not given" if value is None else "given" if value is True else repr(value)
