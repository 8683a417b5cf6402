"""What every format is read into."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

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
    """Where a model came from, for a record that lets others load the same one."""

    source: str  # a hub name or a path, down to any subfolder or file; or "a random model"
    commit: str | None = None  # of a hub model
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

    def weights(self) -> dict[str, NDArray[np.float32]]:
        """Copies of the tensors, which outlast the file."""
        return {name: np.array(self.tensors[name], np.float32, order="C") for name in self.tensors}

    def digest(self, settings: str) -> str:
        """Of `settings` and the weights. Jobs store it, so how it is made may never change."""
        digest = hashlib.sha256(settings.encode())
        for name in sorted(self.tensors):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(np.asarray(self.tensors[name]), "<f4").data)
        return digest.hexdigest()
