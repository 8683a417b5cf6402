"""Checks a format's stored tensors against a config, and gives them Hugging Face's names."""

import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gptkern._base.parallel import side_by_side
from gptkern._checkpoints.checkpoint import Deferred, Tensor
from gptkern._checkpoints.layout import Layout, Stored
from gptkern._checkpoints.pytorch import to_numpy
from gptkern._checkpoints.shapes import tensor_shapes
from gptkern.config import Config

_WRAPPERS = re.compile(r"^(_orig_mod\.|module\.|model\.|transformer\.)+")
_LAYER = re.compile(r"^(\w+)\.\d{1,9}\.")
_FULLEST = (Config(n_layers=1, qkv_bias=True), Config(n_layers=1, n_classes=2, head_bias=True))


def without_wrappers(state: Mapping[Any, Any]) -> dict[str, NDArray[Any]]:
    """Arrays, without the prefixes that compiling or distributing a model adds to their names."""
    stored = {}
    for key, value in state.items():
        if not isinstance(key, str) or not hasattr(value, "__array__"):
            raise ValueError(
                f"entry {key!r} is no named tensor, but of type {type(value).__name__}"
            )
        if (name := _WRAPPERS.sub("", key)) in stored:
            raise ValueError(f"tensor {name!r} is there twice, under different prefixes")
        stored[name] = to_numpy(key, value)
    if not stored:
        raise ValueError("it holds no tensors")
    return stored


def weights_only(stored: Stored, layout: Layout) -> dict[str, NDArray[Any]]:
    """Drops what no logit depends on, and refuses any name that no GPT-2 has in this layout."""
    weights = {name: tensor for name, tensor in stored.items() if not name.endswith(layout.unused)}
    known = {
        own_name
        for config in _FULLEST
        for name, _ in tensor_shapes(config)
        for own_name in layout.stored_as(name)
    }
    _refuse_unknown([name for name in weights if _LAYER.sub(r"\1.0.", name) not in known])
    for name, tensor in weights.items():
        require_floats(name, tensor)
    if "lm_head.weight" in weights and layout.stated.get("tie_weights", True):
        # Of two names for one tensor, safetensors keeps only one.
        weights.setdefault("wte.weight", weights["lm_head.weight"])
    return weights


def gather(stored: Stored, layout: Layout, config: Config) -> dict[str, Tensor]:
    unused = dict(stored)
    if config.tie_weights:
        unused.pop(layout.stored_as("lm_head.weight")[0], None)
    tensors: dict[str, Tensor] = {}
    for name, shape in tensor_shapes(config):
        own_names = layout.stored_as(name)
        flip = layout.transposed and name.startswith("h.")
        part_shape = (*shape[:-1], shape[-1] // len(own_names))
        parts = [take(unused, own, part_shape[::-1] if flip else part_shape) for own in own_names]
        parts = [part.T if flip else part for part in parts]
        tensors[name] = Deferred(partial(np.hstack, parts)) if parts[1:] else parts[0]
    _refuse_unknown(unused)
    n_values = sum(tensor.size for tensor in stored.values())
    list(side_by_side(lambda name: require_finite(name, stored[name]), stored, n_values))
    return tensors


def take(unused: dict[str, NDArray[Any]], name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    if name not in unused:
        raise ValueError(f"tensor {name!r} is missing")
    tensor = unused.pop(name)
    if tensor.shape != shape:
        raise ValueError(f"tensor {name!r} has the shape {tensor.shape}, but should have {shape}")
    return tensor


def _refuse_unknown(names: Collection[str]) -> None:
    if not names:
        return
    adapters = [name for name in names if "lora" in name.lower()]
    if adapters:
        raise ValueError(
            f"unknown tensor {adapters[0]!r}; merge LoRA matrices before saving, or load the "
            "folder that PEFT's save_pretrained writes"
        )
    more = f" and {len(names) - 1} more" if len(names) > 1 else ""
    raise ValueError(f"unknown tensor {next(iter(names))!r}{more}, which GPT-2 has no place for")


def require_floats(name: str, tensor: NDArray[Any]) -> None:
    if tensor.dtype.kind != "f" and tensor.dtype.name != "bfloat16":
        raise ValueError(f"tensor {name!r} is {tensor.dtype}, but must be floating-point")


def require_finite(name: str, tensor: NDArray[Any]) -> None:
    """As float32. A finite sum shows it in one pass, which leaves other threads free to run."""
    with np.errstate(over="ignore", invalid="ignore"):
        if tensor.dtype == np.float32 and np.isfinite(np.einsum(tensor, range(tensor.ndim), ())):
            return
        pieces = np.nditer(
            tensor,
            flags=["buffered", "external_loop"],
            op_flags=["readonly", "aligned"],
            op_dtypes=np.float32,
            casting="same_kind",
            buffersize=1 << 16,
        )
        if not all(np.isfinite(piece).all() for piece in pieces):
            raise ValueError(f"tensor {name!r} holds NaN or infinite values")
