"""The record of a corpus job. Users keep these: every release must read every earlier version."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from gptkern._base.files import atomic

NAME = "manifest.json"
_FORMAT = "gptkern-corpus"
_VERSION = 1
_MAX_BYTES = 2**28

_Record = TypeVar("_Record", bound="Model | Options | Input")


@dataclass(frozen=True)
class Model:
    source: str
    revision: str | None
    sha256: str  # decides whether it is the same model, wherever it is loaded from
    dtype: str
    device: str
    splitting: str | None = None  # a digest of how text is split; the first release stored none
    # Not stored: why a job without `splitting` had other ids, or another start token, than now.
    split_otherwise: str | None = field(default=None, compare=False)
    started_otherwise: str | None = field(default=None, compare=False)

    def difference(self, new: "Model") -> str | None:
        if self.splitting is None:
            same = self.sha256 == new.sha256
            if reason := new.split_otherwise or (None if same else new.started_otherwise):
                return (
                    f"an earlier gptkern began it, which gave the texts other ids ({reason}), so "
                    "it cannot go on, though it can be filtered if it is finished"
                )
        if self.sha256 != new.sha256:
            return f"the model {new.source} is not the one it used ({self.source})"
        if self.splitting not in (None, new.splitting):
            return f"the tokenizer of {new.source} splits text otherwise than the one it used"
        return None


@dataclass(frozen=True)
class Options:
    field: str
    id_field: str
    max_tokens: int | None
    stride: int
    part_bytes: int


@dataclass(frozen=True)
class Input:
    file: str  # as first given, and as the rows name it
    path: str  # where it last was, from the job's folder
    sha256: str
    n_bytes: int
    n_lines: int
    n_parts: int


@dataclass(frozen=True)
class Manifest:
    model: Model
    options: Options
    inputs: list[Input]

    def part_names(self) -> Iterator[str]:
        for index, shard in enumerate(self.inputs):
            yield from (part_name(index, part) for part in range(shard.n_parts))

    def differences(self, new: "Manifest") -> Iterator[str]:
        """Why rows made as `new` says could not stand beside this job's."""
        if difference := self.model.difference(new.model):
            yield difference
        before = {"dtype": self.model.dtype, "device": self.model.device, **asdict(self.options)}
        after = {"dtype": new.model.dtype, "device": new.model.device, **asdict(new.options)}
        for name, value in before.items():
            if value != after[name]:
                old, now = ("unset" if v is None else v for v in (value, after[name]))
                yield f"--{name.replace('_', '-')} was {old} and is now {now}"
        if len(self.inputs) != len(new.inputs):
            yield f"the number of inputs was {len(self.inputs)} and is now {len(new.inputs)}"
            return
        for old_input, new_input in zip(self.inputs, new.inputs, strict=True):
            if Path(old_input.file).name != Path(new_input.file).name:
                yield f"the input {new_input.file} stands where {old_input.file} did"
            elif old_input.sha256 != new_input.sha256:
                yield f"the input {new_input.file} has changed"


def part_name(input_index: int, part_index: int) -> str:
    return f"part-{input_index:05d}-{part_index:06d}.jsonl"


def save(folder: Path, manifest: Manifest) -> None:
    content = {"format": _FORMAT, "version": _VERSION, **asdict(manifest)}
    content["model"] = {name: getattr(manifest.model, name) for name in _stored_names(Model)}
    with atomic(folder / NAME) as file:
        file.write(json.dumps(content, indent=2).encode() + b"\n")


def load(folder: Path) -> Manifest:
    path = folder / NAME
    if not path.is_file():
        raise ValueError(f"{folder} has no {NAME}; give a folder that `gptkern corpus` wrote")
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES:,} bytes")
        content = json.loads(path.read_bytes())
        if content["format"] != _FORMAT:
            raise ValueError(f"its format is {content['format']!r}")
        if content["version"] == _VERSION:
            return Manifest(
                _record(Model, {"splitting": None, **content["model"]}),
                _record(Options, content["options"]),
                [_record(Input, item) for item in content["inputs"]],
            )
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a corpus manifest: {cause}") from None
    raise ValueError(
        f"{path} has version {content['version']!r}, and this gptkern reads up to {_VERSION}; "
        "upgrade gptkern"
    )


def _record(kind: type[_Record], content: dict[str, Any]) -> _Record:
    allowed, names = get_type_hints(kind), _stored_names(kind)
    for name in names:
        if not isinstance(content[name], allowed[name]):
            raise TypeError(f"its {name} is {content[name]!r}")
    return kind(**{name: content[name] for name in names})


def _stored_names(kind: type[_Record]) -> list[str]:
    return [one.name for one in fields(kind) if one.compare]
