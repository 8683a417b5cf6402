"""Reading a finished job: its rows, and the input lines that they describe."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from gptkern._tools.corpus import manifest
from gptkern._tools.corpus.checked_input import CheckedInput
from gptkern._tools.corpus.manifest import JobManifest, ShardRecord

# Stored jobs may hold ids with more digits than `int` reads.
_DECODER = json.JSONDecoder(parse_int=float)


class ScoredLine(NamedTuple):
    file: str
    line: int
    perplexity: float | None
    error: str | None


@dataclass(frozen=True)
class FinishedJob:
    folder: Path
    manifest: JobManifest

    @classmethod
    def open(cls, folder: Path) -> "FinishedJob":
        found = manifest.load(folder)
        missing = next((name for name in found.part_names() if not (folder / name).exists()), None)
        if missing:
            raise ValueError(
                f"the job in {folder} is not finished ({missing} is missing); "
                "run the same `gptkern corpus` command again"
            )
        return cls(folder, found)

    def rows(self) -> Iterator[ScoredLine]:
        return chain.from_iterable(map(self._rows_of, range(len(self.manifest.inputs))))

    def perplexities(self) -> Iterator[float]:
        return (row.perplexity for row in self.rows() if row.perplexity is not None)

    def locate_inputs(self) -> list[CheckedInput]:
        """The inputs, each checked to be what was scored."""
        return [self._locate(shard) for shard in self.manifest.inputs]

    def lines_in_range(
        self, inputs: list[CheckedInput], low: float, high: float
    ) -> Iterator[bytes]:
        """The input lines whose perplexity is from `low` to `high`, each with a line end."""
        lines = chain.from_iterable(one.lines() for one in inputs)
        for row, line in zip(self.rows(), lines, strict=True):
            if row.perplexity is not None and low <= row.perplexity <= high:
                yield line if line.endswith(b"\n") else line + b"\n"

    def _locate(self, shard: ShardRecord) -> CheckedInput:
        places = [(self.folder / shard.path).resolve(), Path(shard.file)]
        path = next((place for place in places if place.is_file()), None)
        if path is None:
            raise FileNotFoundError(
                f"the input {shard.file} is no longer at {places[0]}; if it has moved, run "
                "`gptkern corpus` again with its new path"
            )
        return CheckedInput(path, shard.sha256)

    def _rows_of(self, index: int) -> Iterator[ScoredLine]:
        shard = self.manifest.inputs[index]
        count = 0
        for part in range(shard.n_parts):
            path = self.folder / manifest.part_name(index, part)
            for row in _read_part(path):
                count += 1
                if row.line != count:
                    raise _damaged(path, f"line {count} is not next, so it or the part before it")
                yield row
        if count != shard.n_lines:
            last = self.folder / manifest.part_name(index, shard.n_parts - 1)
            raise _damaged(last, f"it ends at line {count} of {shard.n_lines}, so it")


def _read_part(path: Path) -> Iterator[ScoredLine]:
    with path.open("rb") as file:
        try:
            for content in map(_DECODER.decode, map(bytes.decode, file)):
                value = content["perplexity"]
                perplexity = None if value is None else float(value)
                yield ScoredLine(
                    content["file"], int(content["line"]), perplexity, content["error"]
                )
        except (KeyError, OverflowError, RecursionError, TypeError, ValueError):
            raise _damaged(path, "a row cannot be read, so it") from None


def _damaged(path: Path, finding: str) -> ValueError:
    return ValueError(f"{path}: {finding} is damaged; delete it and run `gptkern corpus` again")
