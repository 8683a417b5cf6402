"""Reading a finished job: its rows, and the input lines that they describe."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any, NamedTuple

from gptkern._base.options import checked
from gptkern._tools.corpus import manifest
from gptkern._tools.corpus.checked_input import CheckedInput
from gptkern._tools.corpus.manifest import JobManifest, ShardRecord
from gptkern._tools.inputs.reader import InputOptions, Reader
from gptkern._tools.inputs.streams import Stream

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

    def in_range(
        self, inputs: list[CheckedInput], low: float, high: float, *, typed: bool
    ) -> Iterator[Any]:
        """The rows whose perplexity is in range: lists of lines or, if `typed`, Parquet's own."""
        for index, source in enumerate(inputs):
            values = (row.perplexity for row in self._rows_of(index))
            verdicts = (value is not None and low <= value <= high for value in values)
            for lines, batch in source.pieces():
                mask = list(islice(verdicts, len(lines)))
                if batch is None:
                    yield [line.removesuffix(b"\n") + b"\n" for line in compress(lines, mask)]
                else:
                    from gptkern._tools.inputs import parquet

                    batch = parquet.kept(batch, mask)
                    yield batch if typed else parquet.json_lines(str(source.path), batch)
            next(verdicts, None)  # the last part is checked at its end

    def _locate(self, shard: ShardRecord) -> CheckedInput:
        places = [(self.folder / shard.path).resolve(), Path(shard.file)]
        path = next((place for place in places if place.is_file()), None)
        if path is None:
            raise FileNotFoundError(
                f"the input {shard.file} is no longer at {places[0]}; if it has moved, run "
                "`gptkern corpus` again with its new path"
            )
        reader, options = Reader(checked(InputOptions, shard.read_as)), self.manifest.options
        stream = Stream(path, reader, (options["field"], options["id_field"]))
        return CheckedInput(stream, shard.sha256)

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
