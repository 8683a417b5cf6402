"""llm.c's model files: a header of 256 integers, then the tensors with nothing between them."""

import dataclasses
import math
from pathlib import Path

from gptkern._base.arrays import Shape
from gptkern._checkpoints.files import map_file, numpy_type
from gptkern._checkpoints.layout import Layout, Stored
from gptkern._checkpoints.shapes import block_shapes
from gptkern.config import Config

_MODEL_MAGIC = 20240326
_OTHER_FILES = {20240327: "a debug state", 20240328: "a tokenizer", 20240527: "a training state"}
_HEADER_BYTES = 1024
_TYPE_OF_VERSION = {3: "float32", 5: "bfloat16"}


def matches(start: bytes) -> bool:
    return int.from_bytes(start[:4], "little") in (_MODEL_MAGIC, *_OTHER_FILES)


def read(path: Path) -> tuple[Stored, Layout]:
    data = map_file(path)
    if len(data) < _HEADER_BYTES:
        raise ValueError("the file is truncated inside its llm.c header")
    header = data[:32].view("<i4").tolist()
    magic, version, context, vocab, layers, heads, width, padded_vocab = header
    if magic != _MODEL_MAGIC:
        raise ValueError(f"this is {_OTHER_FILES[magic]} of llm.c, not a model")
    if version not in _TYPE_OF_VERSION:
        raise ValueError(f"llm.c version {version} is not supported, only 3 and 5; export it again")
    if padded_vocab == 0:  # version 3 then meant bfloat16
        raise ValueError("this llm.c file is from before it padded its vocabulary; export it again")
    config = Config(vocab, context, width, heads, layers, qkv_bias=True, tie_weights=True)
    if padded_vocab < vocab:
        raise ValueError(f"its header pads a vocabulary of {vocab} to only {padded_vocab}")

    dtype = numpy_type(_TYPE_OF_VERSION[version])
    n_values = config.num_parameters + (padded_vocab - vocab) * width
    size = _HEADER_BYTES + n_values * dtype.itemsize
    if len(data) != size:
        cause = "truncated" if len(data) < size else "damaged"
        raise ValueError(
            f"the file is {cause}: its header calls for {size:,} bytes, not {len(data):,}"
        )

    values = data[_HEADER_BYTES:].view(dtype)
    stored = {}
    for name, shape in _file_order(config, padded_vocab):
        count = math.prod(shape)
        stored[name], values = values[:count].reshape(shape), values[count:]
    stored["wte.weight"] = stored["wte.weight"][:vocab]
    return stored, Layout(dataclasses.asdict(config), transposed=True)


def _file_order(config: Config, padded_vocab: int) -> list[tuple[str, Shape]]:
    """Each kind of block tensor comes for all layers in turn."""
    width = config.emb_dim
    return [
        ("wte.weight", (padded_vocab, width)),
        ("wpe.weight", (config.context_length, width)),
        *(
            (f"h.{layer}.{name}", shape[::-1])
            for name, shape in block_shapes(config).items()
            for layer in range(config.n_layers)
        ),
        ("ln_f.weight", (width,)),
        ("ln_f.bias", (width,)),
    ]
