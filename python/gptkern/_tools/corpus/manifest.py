"""The record of a corpus job. Users keep these: every release must read every earlier version."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from gptkern._base import checks
from gptkern._base.files import atomic
from gptkern._base.options import checked
from gptkern._tools.corpus.options import CorpusOptions
from gptkern._tools.inputs.reader import InputOptions

NAME = "manifest.json"
_FORMAT = "gptkern-corpus"
_VERSION = 1
_MAX_BYTES = 2**28


@dataclass(frozen=True)
class ModelRecord:
    source: str
    revision: str | None
    sha256: str  # decides whether it is the same model, wherever it is loaded from
    dtype: str
    device: str
    splitting: str | None = None  # a digest of how text is split; the first release stored none
    # Not stored: why a job without `splitting` had other ids, or another start token, than now.
    split_otherwise: str | None = field(default=None, compare=False)
    started_otherwise: str | None = field(default=None, compare=False)

    def difference(self, new: "ModelRecord") -> str | None:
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
class ShardRecord:
    file: str  # as first given, and as the rows name it
    path: str  # where it last was, from the job's folder
    sha256: str
    n_bytes: int
    n_lines: int
    n_parts: int
    # The options that it was read with. Earlier releases read only JSON Lines, and stored none.
    read_as: dict[str, Any] = field(default_factory=lambda: {"format": "jsonl"})


@dataclass(frozen=True)
class JobManifest:
    model: ModelRecord
    options: CorpusOptions
    inputs: list[ShardRecord]

    def part_names(self) -> Iterator[str]:
        for index, shard in enumerate(self.inputs):
            yield from (part_name(index, part) for part in range(shard.n_parts))

    def differences(self, new: "JobManifest") -> Iterator[str]:
        """Why rows made as `new` says could not stand beside this job's."""
        if difference := self.model.difference(new.model):
            yield difference
        before = {"dtype": self.model.dtype, "device": self.model.device, **self.options}
        after = {"dtype": new.model.dtype, "device": new.model.device, **new.options}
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
                is_read_alike = old_input.read_as == new_input.read_as
                cause = "has changed" if is_read_alike else f"was read with {old_input.read_as}"
                yield f"the input {new_input.file} {cause}"


def part_name(input_index: int, part_index: int) -> str:
    return f"part-{input_index:05d}-{part_index:06d}.jsonl"


def save(folder: Path, manifest: JobManifest) -> None:
    content: dict[str, object] = {"format": _FORMAT, "version": _VERSION, **asdict(manifest)}
    content["model"] = {
        one.name: getattr(manifest.model, one.name) for one in fields(ModelRecord) if one.compare
    }
    if len(written := json.dumps(content, indent=2).encode() + b"\n") > _MAX_BYTES:
        raise ValueError(f"the manifest would pass {_MAX_BYTES:,} bytes; give a job fewer files")
    with atomic(folder / NAME) as file:
        file.write(written)


def load(folder: Path) -> JobManifest:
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
            stored = checks.structure(content, JobManifest)
            for shard in stored.inputs:
                checked(InputOptions, shard.read_as)
            return replace(stored, options=checked(CorpusOptions, stored.options))
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a corpus manifest: {cause}") from None
    raise ValueError(
        f"{path} has version {content['version']!r}, and this gptkern reads up to {_VERSION}; "
        "upgrade gptkern"
    )
