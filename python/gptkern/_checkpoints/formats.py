"""Tells the format of a file of weights, and whose layout its tensors have."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gptkern._base.errors import CheckpointError
from gptkern._checkpoints import book, llmc, nanogpt, pytorch
from gptkern._checkpoints.files import read_json_object, read_start, reading
from gptkern._checkpoints.layout import Layout, Stored
from gptkern._checkpoints.places import Place
from gptkern._checkpoints.safetensors_files import read_safetensors
from gptkern._checkpoints.tensors import without_wrappers

_STATE_KEYS = ("model_state_dict", "model", "state_dict")


def read_model(place: Place, path: Path) -> tuple[Stored, Layout]:
    return _read_shards(place, path) if path.suffix == ".json" else _read_file(path)


def read_tensors(path: Path) -> Stored:
    """A state dict that is no whole model."""
    with reading(path):
        return without_wrappers(_as_mapping(_read_content(path)))


def recognise(content: object) -> tuple[Stored, Layout]:
    """The tensors of a state dict, which may sit in a training checkpoint, and whose they are."""
    content = _as_mapping(content)
    inner = (content[key] for key in _STATE_KEYS if isinstance(content.get(key), Mapping))
    state = next(inner, content)
    stored = without_wrappers(state)
    if book.matches(stored):
        return stored, book.layout(stored)
    if "model_args" in content or nanogpt.matches(stored):
        return stored, nanogpt.layout(content, state, stored)
    return stored, Layout()


def _as_mapping(content: object) -> Mapping[Any, Any]:
    if not isinstance(content, Mapping):
        raise ValueError(f"it holds a {type(content).__name__}, not a state dict")
    return content


def _read_shards(place: Place, index: Path) -> tuple[Stored, Layout]:
    shard_of = read_json_object(index).get("weight_map")
    if not isinstance(shard_of, dict) or not all(isinstance(v, str) for v in shard_of.values()):
        raise CheckpointError(f"{index}: not an index of shards, whose weight_map names files")
    stored: dict[str, NDArray[Any]] = {}
    for name in sorted(set(shard_of.values())):
        if Path(name).name != name or not (shard := place.find(name)):
            raise CheckpointError(f"{index}: its shard {name!r} is missing from the folder")
        stored |= _read_file(shard)[0]
    return stored, Layout()


def _read_file(path: Path) -> tuple[Stored, Layout]:
    """Goes by the contents: llm.c and PyTorch both end their files in .bin."""
    with reading(path):
        if llmc.matches(read_start(path, 4)):
            return llmc.read(path)
        return recognise(_read_content(path))


def _read_content(path: Path) -> object:
    start = read_start(path, 32)
    if start[8:9] == b"{":
        return read_safetensors(path)
    if start.startswith((pytorch.ZIP_MAGIC, pytorch.PICKLE_MAGIC)):
        return pytorch.read_pickle(path, zipped=start.startswith(pytorch.ZIP_MAGIC))
    raise ValueError("the file is damaged, or is not in safetensors, PyTorch or llm.c format")
