"""A corpus job: which parts there are, which are missing, and writing each once it is scored."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Protocol

from gptkern._base.files import atomic, check_folder
from gptkern._base.lock import locked
from gptkern._base.options import given
from gptkern._tools.corpus import manifest
from gptkern._tools.corpus.manifest import JobManifest, ModelRecord, ShardRecord
from gptkern._tools.corpus.options import CorpusOptions
from gptkern._tools.corpus.rows import Part, noting_end_of_text
from gptkern._tools.corpus.shards import Shard
from gptkern._tools.inputs.reader import InputOptions


class Runner(Protocol):
    """Where the model runs: in this process, or on a cluster."""

    def describe(self) -> tuple[ModelRecord, int]:
        """The model, and the length of its context."""

    def score(
        self, parts: Iterable[Part], options: CorpusOptions, advance: Callable[[int], None]
    ) -> Iterator[tuple[str, bytes]]:
        """Each part's name and content, in any order, holding only a few parts at a time."""


@dataclass(frozen=True)
class Job:
    folder: Path
    manifest: JobManifest
    shards: Sequence[Shard]

    @classmethod
    @contextmanager
    def open(
        cls, folder: Path, inputs: Sequence[Shard], model: ModelRecord, options: CorpusOptions
    ) -> Iterator["Job"]:
        """Starts a job in a new folder, or takes up the same job in an old one, and locks it."""
        seen: set[Path] = set()
        records = []
        for stream, _, survey in inputs:
            if (path := stream.path.resolve()) in seen:
                raise ValueError(f"{stream.path} is given twice")
            seen.add(path)
            file, read_as = stream.path.as_posix(), given(InputOptions, stream.reader.options)
            records.append(ShardRecord(file, _way_to(path, folder), *survey, read_as))
        wanted = JobManifest(model, options, records)
        # Looking first leaves no lock file in a folder that is refused, and lets a finished job
        # be read-only.
        stored = _stored(folder)
        if stored and stored == _agreed(folder, stored, wanted) and _is_done(folder, stored):
            yield cls(folder, stored, inputs)
            return
        check_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            stored = _stored(folder)  # another job may have come and gone since
            if (agreed := _agreed(folder, stored, wanted)) != stored:
                manifest.save(folder, agreed)
            for draft in _drafts(folder):
                draft.unlink()
            yield cls(folder, agreed, inputs)

    def run(self, runner: Runner, advance: Callable[[int], None]) -> int:
        """Writes the missing parts and returns their number. `advance` hears of bytes done."""
        written = 0
        parts = noting_end_of_text(self._missing(advance), self.manifest.options["field"])
        for name, content in runner.score(parts, self.manifest.options, advance):
            with atomic(self.folder / name) as file:
                file.write(content)
            written += 1
        return written

    def _missing(self, advance: Callable[[int], None]) -> Iterator[Part]:
        for index, (shard, record) in enumerate(
            zip(self.shards, self.manifest.inputs, strict=True)
        ):
            names = [manifest.part_name(index, part) for part in range(record.n_parts)]
            if all((self.folder / name).exists() for name in names):
                advance(record.n_bytes)
                continue
            first_line = 1
            parts = shard.parts(self.manifest.options["part_bytes"])
            for name, lines in zip(names, parts, strict=True):
                if (self.folder / name).exists():
                    advance(sum(map(len, lines)))
                else:
                    yield Part(name, record.file, first_line, lines)
                first_line += len(lines)


def _way_to(path: Path, folder: Path) -> str:
    """With slashes, which every system reads."""
    with suppress(ValueError):  # on Windows, no relative path leads to another drive
        path = Path(os.path.relpath(path, folder.resolve()))
    return path.as_posix()


def _stored(folder: Path) -> JobManifest | None:
    """The job that a folder holds, or None if it is new."""
    names = os.listdir(folder) if folder.exists() else []
    if manifest.NAME in names:
        return manifest.load(folder)
    if any(not name.startswith(".") for name in names):
        raise ValueError(f"{folder} has other files in it; give a new or empty folder")
    return None


def _agreed(folder: Path, stored: JobManifest | None, wanted: JobManifest) -> JobManifest:
    """The manifest to go on with: the stored one, with the places where its inputs now are."""
    if stored is None:
        return wanted
    if differences := list(islice(stored.differences(wanted), 3)):
        raise ValueError(f"{folder} holds another job: {'; '.join(differences)}. Give a new folder")
    pairs = zip(stored.inputs, wanted.inputs, strict=True)
    return replace(stored, inputs=[replace(old, path=new.path) for old, new in pairs])


def _is_done(folder: Path, job: JobManifest) -> bool:
    return all((folder / name).exists() for name in job.part_names()) and not _drafts(folder)


def _drafts(folder: Path) -> list[Path]:
    """What a run that was killed may have left."""
    return [*folder.glob(".part-*.draft"), *folder.glob(f".{manifest.NAME}.*.draft")]
