"""A checkpoint in the engine: what generation, scoring and inspection work on."""

import os

import numpy as np
from numpy.typing import NDArray

from gptkern import _engine
from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._shapes import attention_scales
from gptkern._text import TextCodec
from gptkern.config import Config
from gptkern.tokenizer import Tokenizer

_CLASS_HEAD = {"lm_head.weight": "score.weight", "lm_head.bias": "score.bias"}


class LoadedModel:
    """The state of a `GPT2`, without its methods. Its underscored names are the package's own."""

    def __init__(
        self,
        checkpoint: Checkpoint | None = None,
        dtype: str = "float32",
        device: str = "cpu",
        threads: int = 1,
        /,
    ) -> None:
        if not isinstance(checkpoint, Checkpoint):
            raise TypeError("use GPT2.from_pretrained, GPT2.from_state_dict or GPT2.random")
        self._config = checkpoint.config
        self._dtype, self._device, self._threads = dtype, device, threads
        self._text = TextCodec(checkpoint.config, checkpoint.tokenizer)
        self._engine = _pack(checkpoint, dtype, device, threads)

    @property
    def config(self) -> Config:
        """Its sizes and options."""
        return self._config

    @property
    def tokenizer(self) -> Tokenizer:
        """Built, and downloaded if need be, when first asked for."""
        return self._text.tokenizer

    @property
    def dtype(self) -> str:
        """The precision of its weights."""
        return self._dtype

    @property
    def device(self) -> str:
        """Where it runs."""
        return self._device

    @property
    def threads(self) -> int:
        """How many threads a call runs on."""
        return self._threads

    def _require_language_head(self, action: str) -> None:
        if self.config.n_classes is not None:
            raise ValueError(f"this model has a class head, so it cannot {action}; use classify")


def _pack(checkpoint: Checkpoint, dtype: str, device: str, threads: int) -> _engine.Model:
    """Hands the engine one tensor at a time."""
    config = checkpoint.config
    if device == "cpu":
        _require_memory(config.num_bytes(dtype), dtype)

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


def _require_memory(needed: int, dtype: str) -> None:
    """Each tensor alone would be granted, and the system would kill the process part-way."""
    present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > present:
        raise MemoryError(
            f"the model's weights take {needed / 1e9:,.1f} GB in {dtype}, "
            f"but this machine has {present / 1e9:,.1f} GB of memory"
        )
