"""Reading a checkpoint's files, with errors that name them."""

import json
import mmap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gptkern._base.errors import CheckpointError

Pieces = Iterable[bytes | memoryview]  # of a file that is to be written

_MAX_TEXT_BYTES = 256 << 20
_LFS_POINTER = b"version https://git-lfs"


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Names the source in any error that its contents cause, as a CheckpointError."""
    try:
        yield
    except CheckpointError:
        raise
    except OSError as error:
        raise CheckpointError(f"{source}: {error.strerror or error}") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise CheckpointError(f"{source}: {error}") from error


def read_start(path: Path, size: int) -> bytes:
    """A file's first bytes, unless it only stands in for the real file."""
    with reading(path), path.open("rb") as file:
        start = file.read(size)
        if not start:
            raise ValueError("the file is empty")
        if start.startswith(_LFS_POINTER):
            raise ValueError("this is a Git LFS pointer, not the file itself; run `git lfs pull`")
        return start


def read_text_file(path: Path) -> bytes:
    with reading(path):
        size = path.stat().st_size
        if size > _MAX_TEXT_BYTES:
            raise ValueError(f"a settings or tokenizer file may have {_MAX_TEXT_BYTES >> 20} MiB")
    return read_start(path, size)


def read_json_object(path: Path) -> dict[str, Any]:
    text = read_text_file(path)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{path}: not valid JSON ({error})") from error
    if not isinstance(content, dict):
        raise CheckpointError(f"{path}: expected a JSON object, not {type(content).__name__}")
    return content


def map_file(path: Path) -> NDArray[np.uint8]:
    with path.open("rb") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def numpy_type(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401  # teaches NumPy the name
    return np.dtype(name)
