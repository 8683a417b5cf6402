"""A checkpoint's weights in the engine: what generation, scoring and inspection run."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gptkern import _engine
from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._checkpoints.shapes import attention_scales
from gptkern._runtime.memory import require_memory
from gptkern.config import Config

_CLASS_HEAD = {"lm_head.weight": "score.weight", "lm_head.bias": "score.bias"}


@dataclass(frozen=True, eq=False)
class Network:
    """The half of a model that works on ids. `TextCodec` is the other half."""

    config: Config
    dtype: str
    device: str
    threads: int
    engine: _engine.Model

    @classmethod
    def load(cls, checkpoint: Checkpoint, dtype: str, device: str, threads: int) -> "Network":
        engine = _pack(checkpoint, dtype, device, threads)
        return cls(checkpoint.config, dtype, device, threads, engine)

    def require_language_head(self, action: str) -> None:
        if self.config.n_classes is not None:
            raise ValueError(f"this model has a class head, so it cannot {action}; use classify")


def _pack(checkpoint: Checkpoint, dtype: str, device: str, threads: int) -> _engine.Model:
    """Hands the engine one tensor at a time."""
    config = checkpoint.config
    if device == "cpu":
        require_memory(config.num_bytes(dtype), "the model's weights", dtype)

    def fetch(name: str) -> NDArray[np.float32] | None:
        if config.n_classes is not None:
            name = _CLASS_HEAD.get(name, name)
        if (stored := checkpoint.tensors.get(name)) is None:
            return None
        tensor = np.asarray(stored, np.float32)  # a view, if stored as float32
        return np.require(tensor, requirements=["C", "A"]) if tensor.ndim == 1 else tensor

    return _engine.Model(
        fetch,
        vocab_size=config.vocab_size,
        context_length=config.context_length,
        emb_dim=config.emb_dim,
        n_heads=config.n_heads,
        hidden_dim=config.feed_forward_dim,
        eps=config.eps,
        activation=config.activation,
        attention_scales=attention_scales(config),
        dtype=dtype,
        device=device,
        threads=threads,
    )
