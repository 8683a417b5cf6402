"""The files that hold tensors and settings. Tensors that are read are views of the mapped file."""

import json
import math
import mmap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import ArrayLike, NDArray

from gptkern._base.errors import CheckpointError

Pieces = Iterable[bytes | memoryview]  # of a file that is to be written

_MAX_TEXT_BYTES = 256 << 20
_LFS_POINTER = b"version https://git-lfs"
_SAFETENSORS_TYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
    "U8": "uint8",
    "BOOL": "bool",
}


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


def read_safetensors(path: Path) -> dict[str, NDArray[Any]]:
    """The library checks the header against the file; its own tensors would be copies."""
    try:
        safetensors.safe_open(path, "numpy")
    except safetensors.SafetensorError as error:
        raise ValueError(f"the file is truncated or damaged ({error})") from error
    data = map_file(path)
    header_end = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:header_end].tobytes())
    metadata = header.pop("__metadata__", None) or {}
    tensors = {}
    for name, entry in header.items():
        if not isinstance(entry, dict) or entry["dtype"] not in _SAFETENSORS_TYPES:
            raise ValueError(f"tensor {name!r} is of a type that is not supported: {entry}")
        start, end = entry["data_offsets"]
        values = data[header_end:][start:end].view(numpy_type(_SAFETENSORS_TYPES[entry["dtype"]]))
        tensors[name] = values.reshape(entry["shape"])
    # Of two names for one tensor, safetensors' save_model stores one and notes the other.
    for dropped, kept in metadata.items():
        if kept in tensors and dropped.endswith(".weight"):
            tensors.setdefault(dropped, tensors[kept])
    return tensors


def read_metadata(path: Path) -> dict[str, str]:
    """The notes in a safetensors file that has been read. Other formats have none."""
    if read_start(path, 9)[8:] != b"{":
        return {}
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata() or {}


def safetensors_pieces(
    tensors: Mapping[str, tuple[tuple[int, ...], ArrayLike]], metadata: Mapping[str, str] = {}
) -> Pieces:
    """A float32 file, from each tensor's shape and values.

    The library's writer would need all of the tensors in memory at once.
    """
    header: dict[str, object] = {"__metadata__": {"format": "pt", **metadata}}
    end = 0
    for name, (shape, _) in tensors.items():
        start, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)  # aligns the values
    yield len(text).to_bytes(8, "little") + text
    for _, values in tensors.values():
        yield np.ascontiguousarray(np.asarray(values), "<f4").data
