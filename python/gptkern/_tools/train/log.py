"""The log of a run: a JSON object on a line for each step and each validation."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gptkern._base.files import atomic_files, sole_writer, write_error

NAME = "log.jsonl"

Line = dict[str, Any]


class Log:
    def __init__(self, folder: Path, is_kept: Callable[[Line], bool]) -> None:
        """Keeps some of the lines there: the steps after the last save will be made again."""
        self._path, self.is_whole = folder / NAME, True
        with (
            sole_writer(folder),
            atomic_files(folder, [NAME], None) as drafts,
            (drafts / NAME).open("wb") as file,
        ):
            file.writelines(map(_stored, filter(is_kept, read(folder))))

    def add(self, line: Line) -> None:
        try:
            with self._path.open("ab") as file:
                file.write(_stored(line))
        except OSError as error:
            self.is_whole = False
            raise write_error(self._path, error) from error


def read(folder: Path) -> Iterator[Line]:
    """Up to a line that a crash or a full disk cut short."""
    with suppress(FileNotFoundError, ValueError), (folder / NAME).open("rb") as file:
        yield from map(json.loads, file)


def _stored(line: Line) -> bytes:
    """A sample quotes the user's data, and the folder may be shared."""
    return json.dumps({key: line[key] for key in line if key != "sample"}).encode() + b"\n"
