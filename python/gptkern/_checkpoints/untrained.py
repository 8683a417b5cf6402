"""The weights of a model before training."""

import math
from collections.abc import Iterator, Mapping
from itertools import dropwhile, islice

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._base.parallel import side_by_side
from gptkern._base.paths import Source
from gptkern._checkpoints.checkpoint import Checkpoint, Origin, source_of
from gptkern._checkpoints.shapes import block_shapes, outer_shapes, tensor_shapes
from gptkern._checkpoints.tokenizers import TokenizerSource
from gptkern.config import Config
from gptkern.tokenizer import Tokenizer

_DRAWN_AT_ONCE = 1 << 24


def untrained(config: Config, seed: int, tokenizer: Tokenizer | Source | None) -> Checkpoint:
    checks.instance("config", config, Config)
    weights = InitialWeights(config, checks.seed("seed", seed))
    origin = Origin("a random model")
    source = source_of(config) if tokenizer is None else None
    tokens = source.tokenizer if source else TokenizerSource.alone(origin.source, config, tokenizer)
    return Checkpoint(config, weights, tokens, origin=origin)


class InitialWeights(Mapping[str, NDArray[np.float32]]):
    """Draws each tensor from a stream of its own, when it is asked for or soon will be."""

    def __init__(self, config: Config, seed: int) -> None:
        self._config, self._seed = config, seed
        self._block, self._outer = block_shapes(config), outer_shapes(config)
        self._ready: dict[str, NDArray[np.float32]] = {}

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        if len(shape := self._shape(name)) == 1:
            return np.full(shape, name.endswith(".weight"), np.float32)  # scales 1, biases 0
        if (ready := self._ready.pop(name, None)) is not None:
            return ready
        if name != "wte.weight" and not name.startswith("h."):
            return self._draw(name)
        # Other threads draw the blocks' next matrices meanwhile.
        names, n_values = [name], math.prod(shape)
        most = max(2 * n_values, _DRAWN_AT_ONCE)
        for later in islice(dropwhile(name.__ne__, self), 1, None):
            if later.startswith("h.") and len(self._shape(later)) == 2:
                if (n_values := n_values + math.prod(self._shape(later))) > most:
                    break
                names.append(later)
        first, *others = side_by_side(self._draw, names, n_values)
        self._ready = dict(zip(names[1:], others, strict=True))
        return first

    def _shape(self, name: str) -> tuple[int, ...]:
        return self._block[name.split(".", 2)[2]] if name.startswith("h.") else self._outer[name]

    def _draw(self, name: str) -> NDArray[np.float32]:
        # What is added to the residual stream starts smaller, so that depth does not inflate it.
        deviation = 0.02 / math.sqrt(2 * self._config.n_layers) if "c_proj" in name else 0.02
        generator = np.random.default_rng([self._seed, *name.encode()])
        tensor = generator.standard_normal(self._shape(name), np.float32)
        tensor *= deviation
        return tensor

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in tensor_shapes(self._config))

    def __len__(self) -> int:
        return len(self._outer) + self._config.n_layers * len(self._block)
