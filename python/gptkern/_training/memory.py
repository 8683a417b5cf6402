"""The arrays that training keeps, and whether they fit."""

import math
from collections.abc import Collection, Mapping
from itertools import accumulate

import numpy as np

from gptkern import _engine
from gptkern._base.arrays import Floats, Shape
from gptkern._base.memory import memory_limit, readable_size, require_memory
from gptkern._training.options import LoRA
from gptkern._training.setup import Setup, choose_trainable, weight_shapes
from gptkern.config import Config

_LINE = 16  # float32 values in a cache line
_FROZEN_CACHE_BYTES = 256_000_000


def zeros(shapes: Mapping[str, Shape]) -> dict[str, Floats]:
    """Slices of one array, so that small ones also lie on huge pages. Each starts a cache line."""
    padded = (-(-math.prod(shape) // _LINE) * _LINE for shape in shapes.values())
    starts = [0, *accumulate(padded)]
    whole = np.zeros(starts[-1] + _LINE, np.float32)
    aligned = whole[-whole.ctypes.data // 4 % _LINE :]
    return {
        name: aligned[start : start + math.prod(shape)].reshape(shape)
        for (name, shape), start in zip(shapes.items(), starts, strict=False)
    }


def frozen_cache_bytes(config: Config, trainable: Collection[str]) -> int:
    """Room for the frozen blocks' output. It is never more than freezing their matrices saves."""
    blocks = min(config.n_layers - 1, *(_depth(name, config) for name in trainable))
    block_weights = config.emb_dim * (4 * config.emb_dim + 2 * config.feed_forward_dim)
    return min(_FROZEN_CACHE_BYTES, 12 * blocks * block_weights)


def bytes_needed(
    config: Config, lora: LoRA | None, trainable: Collection[str], threads: int
) -> int:
    """Every weight; a gradient and two moments for each that is trained; and the activations."""
    sizes = {name: math.prod(shape) for name, shape in weight_shapes(config, lora).items()}
    lowest = min(_depth(name, config) for name in trainable)
    working = _engine.Trainer.working_bytes(
        emb_dim=config.emb_dim,
        n_heads=config.n_heads,
        hidden_dim=config.feed_forward_dim,
        context_length=config.context_length,
        n_outputs=config.n_classes or config.vocab_size,
        trained_layers=config.n_layers - lowest,
        threads=threads,
    )
    working += frozen_cache_bytes(config, trainable)
    return 4 * sum(sizes.values()) + 12 * sum(sizes[name] for name in trainable) + working


def require_room(setup: Setup, threads: int) -> int:
    """Returns the bytes needed, or raises `MemoryError` with a way to train that would fit."""
    config = setup.model.config
    needed = bytes_needed(config, setup.lora, setup.trainable, threads)
    try:
        require_memory(needed, "training's weights, moments and activations", "float32")
    except MemoryError as error:
        raise MemoryError(f"{error}; {_what_would_fit(config, threads)}") from None
    return needed


def _what_would_fit(config: Config, threads: int) -> str:
    last = [f"h.{config.n_layers - 1}.*", "ln_f.*", *["score.*"] * bool(config.n_classes)]
    ways = {
        "lora=LoRA() (--lora 8)": (LoRA(), None),
        f"trainable={last} (--last-blocks 1)": (None, last),
    }
    sizes = {
        way: bytes_needed(config, lora, choose_trainable(patterns, config, lora), threads)
        for way, (lora, patterns) in ways.items()
    }
    limit = memory_limit()
    fitting = [f"{way}, in {readable_size(size)}" for way, size in sizes.items() if size <= limit]
    if fitting:
        return f"what would fit: {'; or '.join(fitting)}"
    least = readable_size(min(sizes.values()))
    return f"even LoRA or the last block alone needs {least}, so only a smaller model would fit"


def _depth(name: str, config: Config) -> int:
    """How many blocks lie below a weight, and so need no backward pass for its sake."""
    if name.startswith("h."):
        return int(name.split(".")[1])
    return 0 if name.startswith(("wte.", "wpe.")) else config.n_layers
