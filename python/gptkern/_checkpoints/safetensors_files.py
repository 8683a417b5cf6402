"""safetensors files, read as views of the mapped file and written a tensor at a time."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import ArrayLike, NDArray

from gptkern._base.parallel import side_by_side
from gptkern._checkpoints.files import Pieces, map_file, numpy_type, read_start

_TYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
    "U8": "uint8",
    "BOOL": "bool",
}


def read_safetensors(path: Path) -> dict[str, NDArray[Any]]:
    """The library checks the header against the file; its own tensors would be copies."""
    _checked(path)
    data = map_file(path)
    header_end = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:header_end].tobytes())
    metadata = header.pop("__metadata__", None) or {}
    tensors = {}
    for name, entry in header.items():
        if not isinstance(entry, dict) or entry["dtype"] not in _TYPES:
            raise ValueError(f"tensor {name!r} is of a type that is not supported: {entry}")
        start, end = entry["data_offsets"]
        values = data[header_end:][start:end].view(numpy_type(_TYPES[entry["dtype"]]))
        tensors[name] = values.reshape(entry["shape"])
    # Of two names for one tensor, safetensors' save_model stores one and notes the other.
    for dropped, kept in metadata.items():
        if kept in tensors and dropped.endswith(".weight"):
            tensors.setdefault(dropped, tensors[kept])
    return tensors


def read_metadata(path: Path) -> dict[str, str]:
    """The notes in a safetensors file. Other formats have none."""
    if read_start(path, 9)[8:] != b"{":
        return {}
    with _checked(path) as file:
        return file.metadata() or {}


def _checked(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, "numpy")
    except safetensors.SafetensorError as error:
        raise ValueError(f"the file is truncated or damaged ({error})") from error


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
    made = (np.asarray(values) for _, values in tensors.values())
    yield from side_by_side(lambda x: np.ascontiguousarray(x, "<f4").data, made, end // 4, ahead=4)
