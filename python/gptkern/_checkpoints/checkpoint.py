"""What every format is read into."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gptkern._base.parallel import side_by_side
from gptkern._checkpoints.tokenizers import TokenizerSource
from gptkern.config import Config


@dataclass(frozen=True)
class Deferred:
    """A tensor that is made when NumPy asks for it, so that only one is in memory at a time."""

    make: Callable[[], NDArray[Any]]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.make(), dtype)


Tensor = NDArray[Any] | Deferred


@dataclass(frozen=True)
class Origin:
    """Where a model came from, for a record that lets others load the same one.

    Attributes:
        source: A hub name or a path, down to any subfolder or file; or such as "a random model".
        commit: That of a hub model.
        adapter: The hub name or folder of an adapter that was merged.
    """

    source: str
    commit: str | None = None
    adapter: str | None = None
    adapter_commit: str | None = None


@dataclass(frozen=True)
class Checkpoint:
    """A checked model. Its tensors are those of `tensor_shapes(config)`, in any float type."""

    config: Config
    tensors: Mapping[str, Tensor]
    tokenizer: TokenizerSource
    settings: Mapping[str, Any] = field(default_factory=dict)  # config.json, if there was one
    origin: Origin = Origin("a state dict")
    generation: Mapping[str, Any] = field(default_factory=dict)  # generation_config.json

    def weights(self) -> "Weights":
        """Copies of the tensors, which outlast the file."""
        copy = partial(np.array, dtype=np.float32, order="C")
        made = map(np.asarray, self.tensors.values())  # on this thread, which may hold a lock
        copies = side_by_side(copy, made, self.config.num_parameters, ahead=16)
        return Weights(dict(zip(self.tensors, copies, strict=True)), self)

    def digest(self, settings: str) -> str:
        """Of `settings` and the weights. Jobs store it, so how it is made may never change."""
        digest = hashlib.sha256(settings.encode())
        for name in sorted(self.tensors):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(np.asarray(self.tensors[name]), "<f4").data)
        return digest.hexdigest()


class Weights(dict[str, NDArray[np.float32]]):
    """Arrays that remember their checkpoint, so that a model made of them has its tokenizer."""

    def __init__(self, arrays: Mapping[str, NDArray[np.float32]], source: Checkpoint) -> None:
        super().__init__(arrays)
        self.source = replace(source, tensors={})

    def copy(self) -> "Weights":
        return Weights(self, self.source)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds a plain dict, which opens without gptkern."""
        return dict, (dict(self),)


def source_of(config: Config, mapping: object = None) -> Checkpoint | None:
    """The checkpoint that either came from, unless ids have been cut from its vocabulary."""
    source = mapping.source if isinstance(mapping, Weights) else getattr(config, "_source", None)
    return source if source and source.config.vocab_size <= config.vocab_size else None
