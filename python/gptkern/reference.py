"""The oracle: every kernel and the whole of GPT-2 in plain float64 NumPy.

It shares no arithmetic with the engine, which is tested against it. Nothing here is fast.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import checks
from gptkern._checkpoints.loading import open_checkpoint
from gptkern._checkpoints.places import DEFAULT_MODEL, Source
from gptkern._checkpoints.tokenizers import TokenizerSource
from gptkern.config import Config

__all__ = [
    "GPT2",
    "add_layer_norm",
    "attention",
    "gelu",
    "layer_norm",
    "linear_cross_entropy",
    "matmul",
    "softmax",
]

_Array: TypeAlias = NDArray[np.floating[Any]]


def matmul(
    a: ArrayLike, b: ArrayLike, bias: ArrayLike | None = None, *, activation: str | None = None
) -> _Array:
    """activation(a @ b + bias), for a (..., K), b (K, N) and bias (N,)."""
    checks.choice("matmul: activation", activation, (None, "gelu_tanh", "gelu"))
    product = _float64(a) @ _float64(b)
    if bias is not None:
        product += _float64(bias)
    if activation is None:
        return product
    return gelu(product, approximate="tanh" if activation == "gelu_tanh" else "none")


def layer_norm(x: ArrayLike, scale: ArrayLike, shift: ArrayLike, *, eps: float = 1e-5) -> _Array:
    """Gives each row mean 0 and variance 1, then scales and shifts each column."""
    x = _float64(x)
    if x.size == 0:
        return x.copy()
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = np.square(centred).mean(axis=-1, keepdims=True)
    normed: _Array = centred / np.sqrt(variance + eps)
    return normed * _float64(scale) + _float64(shift)


def add_layer_norm(
    x: ArrayLike, residual: ArrayLike, scale: ArrayLike, shift: ArrayLike, *, eps: float = 1e-5
) -> tuple[_Array, _Array]:
    """(layer_norm(x + residual), x + residual)."""
    total = _float64(x) + _float64(residual)
    return layer_norm(total, scale, shift, eps=eps), total


def gelu(x: ArrayLike, *, approximate: str = "tanh") -> _Array:
    """x times the chance that a standard normal is below x: exact, or as GPT-2 approximates it."""
    x = _float64(x)
    if checks.choice("gelu: approximate", approximate, ("tanh", "none")) == "tanh":
        erf: _Array = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    else:
        erf = np.vectorize(math.erf, otypes=[np.float64])(x / math.sqrt(2))
    return x * (1 + erf) / 2


def softmax(x: ArrayLike) -> _Array:
    """exp(x) / sum(exp(x)) over the last axis. A row of nothing but -inf gives zeros."""
    x = _float64(x)
    # Subtracting the largest changes nothing, except that exp cannot overflow.
    largest = x.max(axis=-1, keepdims=True, initial=-np.inf)
    powers: _Array = np.exp(x - np.where(largest == -np.inf, 0, largest))
    total = powers.sum(axis=-1, keepdims=True)
    return powers / np.where(total == 0, 1, total)


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    causal: bool = True,
    mask: ArrayLike | None = None,
    scale: float | None = None,
) -> _Array:
    """For each query, the mean of the values, weighted by how well their keys match it.

    Arrays are (..., heads, tokens, head_dim). `mask` is True where a query may attend to a key.
    """
    q, k, v = _float64(q), _float64(k), _float64(v)
    queries, keys = q.shape[-2], k.shape[-2]
    if scale is None:
        scale = 1 / math.sqrt(max(q.shape[-1], 1))
    scores = q @ k.swapaxes(-1, -2) * scale
    if causal:
        # The queries are the last positions, and each sees the keys up to its own.
        scores = np.where(np.tri(queries, keys, keys - queries, dtype=bool), scores, -np.inf)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf)
    weights = softmax(scores)
    # weights @ v, except that a NaN which gets no weight must spoil nothing, and 0 * NaN is NaN.
    broken = ~np.isfinite(v)
    return np.where(weights @ broken > 0, np.nan, weights @ np.where(broken, 0, v))


def linear_cross_entropy(x: ArrayLike, b: ArrayLike, targets: ArrayLike) -> _Array:
    """Each row's -log softmax(x @ b)[target]."""
    logits = matmul(x, b)
    ids = checks.token_ids("linear_cross_entropy: targets", targets, logits.shape[-1])
    logits -= logits.max(axis=-1, keepdims=True, initial=-np.inf)
    log_total: _Array = np.log(np.exp(logits).sum(axis=-1))
    return log_total - np.take_along_axis(logits, ids[..., None], axis=-1)[..., 0]


class GPT2:
    """The model, from a `Config` and weights as `gptkern.load_weights` gives them."""

    def __init__(self, config: Config, weights: Mapping[str, ArrayLike]) -> None:
        checks.instance("config", config, Config)
        self.config = config
        self._weights = weights
        self._tokens = TokenizerSource("the weights", None)  # for ids that the config leaves open

    @classmethod
    def from_pretrained(
        cls,
        source: Source = DEFAULT_MODEL,
        *,
        n_heads: int | None = None,
        revision: str | None = None,
        subfolder: Source | None = None,
        filename: Source | None = None,
        adapter: Source | None = None,
        activation: str | None = None,
    ) -> "GPT2":
        """Opens whatever `gptkern.load_weights` does."""
        checkpoint = open_checkpoint(
            source, revision, n_heads, None, subfolder, filename, adapter, activation
        )
        model = cls(checkpoint.config, checkpoint.weights())
        model._tokens = checkpoint.tokenizer
        return model

    def __repr__(self) -> str:
        return f"<gptkern.reference.GPT2 of {self.config.num_parameters:,} parameters>"

    def __call__(self, ids: ArrayLike) -> _Array:
        """Logits: (batch, tokens) to (batch, tokens, vocab), or (tokens,) to (tokens, vocab)."""
        return self._head(self._stream(ids))

    def generate_ids(
        self,
        rows: Iterable[ArrayLike],
        max_new_tokens: int = 50,
        *,
        use_cache: bool = True,
        stop_at_eos: bool = True,
    ) -> list[list[int]]:
        """Each row's greedy continuation. There is no cache: `use_cache` changes nothing."""
        count = checks.integer("max_new_tokens", max_new_tokens)
        eos_id = self._tokens.eos_id(self.config) if stop_at_eos else None
        prompts = checks.token_rows("rows", rows, self.config.vocab_size)
        return [self._continue(prompt.tolist(), count, eos_id) for prompt in prompts]

    def _continue(self, prompt: list[int], count: int, eos_id: int | None) -> list[int]:
        if not prompt:
            if (bos_id := self._tokens.bos_id(self.config)) is None:
                raise ValueError("a row is empty, and this model has no start token to begin from")
            prompt = [bos_id]
        new: list[int] = []
        for _ in range(count):
            window = (prompt + new)[-self.config.context_length :]
            token = int(self._head(self._stream(window)[-1]).argmax())
            if token == eos_id:
                break
            new.append(token)
        return new

    def _stream(self, ids: ArrayLike) -> _Array:
        """The residual stream after the last block: (..., tokens, emb_dim)."""
        ids = checks.token_ids("ids", ids, self.config.vocab_size)
        context = self.config.context_length
        if ids.ndim not in (1, 2) or ids.shape[-1] > context:
            raise ValueError(
                f"ids has shape {ids.shape}; it should be (tokens,) or (batch, tokens), "
                f"with at most {context} tokens"
            )
        tokens, positions = (np.asarray(self._weights[f"{t}.weight"]) for t in ("wte", "wpe"))
        x = _float64(tokens[ids]) + _float64(positions[: ids.shape[-1]])
        for layer in range(self.config.n_layers):
            x = x + self._attend(self._norm(x, f"h.{layer}.ln_1"), layer)
            x = x + self._feed_forward(self._norm(x, f"h.{layer}.ln_2"), layer)
        return x

    def _attend(self, x: _Array, layer: int) -> _Array:
        config = self.config
        head_dim = config.emb_dim // config.n_heads
        q, k, v = (
            part.reshape(*x.shape[:-1], config.n_heads, head_dim).swapaxes(-2, -3)
            for part in np.split(self._linear(x, f"h.{layer}.attn.c_attn"), 3, axis=-1)
        )
        scale = 1 / math.sqrt(head_dim) if config.scale_attention else 1.0
        if config.scale_attention_by_layer:
            scale /= layer + 1
        mixed = attention(q, k, v, scale=scale).swapaxes(-2, -3).reshape(x.shape)
        return self._linear(mixed, f"h.{layer}.attn.c_proj")

    def _feed_forward(self, x: _Array, layer: int) -> _Array:
        hidden = self._linear(x, f"h.{layer}.mlp.c_fc", self.config.activation)
        return self._linear(hidden, f"h.{layer}.mlp.c_proj")

    def _head(self, x: _Array) -> _Array:
        # A class head, or a head of its own, or else the token embedding again.
        name = next(n for n in ("score", "lm_head", "wte") if f"{n}.weight" in self._weights)
        weight = np.transpose(self._weights[f"{name}.weight"])
        return matmul(self._norm(x, "ln_f"), weight, self._weights.get(f"{name}.bias"))

    def _linear(self, x: _Array, name: str, activation: str | None = None) -> _Array:
        weight, bias = self._weights[f"{name}.weight"], self._weights.get(f"{name}.bias")
        return matmul(x, weight, bias, activation=activation)

    def _norm(self, x: _Array, name: str) -> _Array:
        scale, shift = self._weights[f"{name}.weight"], self._weights.get(f"{name}.bias", 0.0)
        return layer_norm(x, scale, shift, eps=self.config.eps)


def _float64(x: ArrayLike) -> _Array:
    return np.asarray(x, np.float64)
