"""The weights of a model before training."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._base.paths import Source
from gptkern._checkpoints.checkpoint import Checkpoint, Origin, source_of
from gptkern._checkpoints.shapes import block_shapes, outer_shapes, tensor_shapes
from gptkern._checkpoints.tokenizers import TokenizerSource
from gptkern.config import Config
from gptkern.tokenizer import Tokenizer


def untrained(config: Config, seed: int, tokenizer: Tokenizer | Source | None) -> Checkpoint:
    checks.instance("config", config, Config)
    weights = InitialWeights(config, checks.seed("seed", seed))
    origin = Origin("a random model")
    source = source_of(config) if tokenizer is None else None
    tokens = source.tokenizer if source else TokenizerSource.alone(origin.source, config, tokenizer)
    return Checkpoint(config, weights, tokens, origin=origin)


class InitialWeights(Mapping[str, NDArray[np.float32]]):
    """Draws a tensor when it is asked for, from a stream of its own."""

    def __init__(self, config: Config, seed: int) -> None:
        self._config, self._seed = config, seed
        self._block, self._outer = block_shapes(config), outer_shapes(config)

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        shape = self._block[name.split(".", 2)[2]] if name.startswith("h.") else self._outer[name]
        if len(shape) == 1:
            return np.full(shape, name.endswith(".weight"), np.float32)  # scales 1, biases 0
        # What is added to the residual stream starts smaller, so that depth does not inflate it.
        deviation = 0.02 / math.sqrt(2 * self._config.n_layers) if "c_proj" in name else 0.02
        generator = np.random.default_rng([self._seed, *name.encode()])
        tensor = generator.standard_normal(shape, np.float32)
        tensor *= deviation
        return tensor

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in tensor_shapes(self._config))

    def __len__(self) -> int:
        return len(self._outer) + self._config.n_layers * len(self._block)
