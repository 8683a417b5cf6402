"""Writing a file so that its name never stands for half of it."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check_destination(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Finds out before a long job, and not after it, that its result has nowhere to go."""
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: permission denied")
    if path.is_file() and any(other.is_file() and path.samefile(other) for other in inputs):
        raise ValueError(f"writing {path} would overwrite an input; give another name")


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Yields a hidden draft, which takes the place of `path` once it is whole and on disk."""
    check_destination(path)
    if path.exists() and not path.is_file():
        # A pipe or a device, such as /dev/null, must be written to and not replaced.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    draft = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.draft")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
