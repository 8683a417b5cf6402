"""The log of a run: a JSON object on a line for each step and each validation."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gptkern._base.files import write_error

NAME = "log.jsonl"

Line = dict[str, Any]


class Log:
    def __init__(self, folder: Path, n_bytes: int) -> None:
        """Keeps only the first `n_bytes`: the steps after the last save will be made again."""
        self._path = folder / NAME
        self._path.touch()
        self.is_whole = True
        self.n_bytes = min(n_bytes, self._path.stat().st_size)
        os.truncate(self._path, self.n_bytes)

    def add(self, line: Line) -> None:
        try:
            with self._path.open("ab") as file:
                self.n_bytes += file.write(json.dumps(line).encode() + b"\n")
        except OSError as error:
            self.is_whole = False
            raise write_error(self._path, error) from error


def read(folder: Path) -> Iterator[Line]:
    with (folder / NAME).open("rb") as file:
        yield from map(json.loads, file)
