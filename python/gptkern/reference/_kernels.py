"""The kernels of the forward pass."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import checks

Array: TypeAlias = NDArray[np.floating[Any]]


def matmul(
    a: ArrayLike, b: ArrayLike, bias: ArrayLike | None = None, *, activation: str | None = None
) -> Array:
    """activation(a @ b + bias), for a (..., K), b (K, N) or (..., K, N), and bias (N,)."""
    checks.choice("matmul: activation", activation, (None, "gelu_tanh", "gelu"))
    product = float64(a) @ float64(b)
    if bias is not None:
        product += float64(bias)
    if activation is None:
        return product
    return gelu(product, approximate="tanh" if activation == "gelu_tanh" else "none")


def layer_norm(x: ArrayLike, scale: ArrayLike, shift: ArrayLike, *, eps: float = 1e-5) -> Array:
    """Gives each row mean 0 and variance 1, then scales and shifts each column."""
    x = float64(x)
    if x.size == 0:
        return x.copy()
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = np.square(centred).mean(axis=-1, keepdims=True)
    normed: Array = centred / np.sqrt(variance + eps)
    return normed * float64(scale) + float64(shift)


def add_layer_norm(
    x: ArrayLike, residual: ArrayLike, scale: ArrayLike, shift: ArrayLike, *, eps: float = 1e-5
) -> tuple[Array, Array]:
    """(layer_norm(x + residual), x + residual)."""
    total = float64(x) + float64(residual)
    return layer_norm(total, scale, shift, eps=eps), total


def gelu(x: ArrayLike, *, approximate: str = "tanh") -> Array:
    """x times the chance that a standard normal is below x: exact, or as GPT-2 approximates it."""
    x = float64(x)
    return x * normal_below(x, approximate)


def normal_below(x: Array, approximate: str) -> Array:
    if checks.choice("gelu: approximate", approximate, ("tanh", "none")) == "tanh":
        erf: Array = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    else:
        erf = np.vectorize(math.erf, otypes=[np.float64])(x / math.sqrt(2))
    return (1 + erf) / 2


def softmax(x: ArrayLike) -> Array:
    """exp(x) / sum(exp(x)) over the last axis. A row of nothing but -inf gives zeros."""
    x = float64(x)
    # Subtracting the largest changes nothing, except that exp cannot overflow.
    largest = x.max(axis=-1, keepdims=True, initial=-np.inf)
    powers: Array = np.exp(x - np.where(largest == -np.inf, 0, largest))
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
) -> Array:
    """For each query, the mean of the values, weighted by how well their keys match it.

    Arrays are (..., heads, tokens, head_dim). `mask` is True where a query may attend to a key.
    """
    q, k, v = float64(q), float64(k), float64(v)
    return mix(attention_weights(q, k, causal, mask, attention_scale(q, scale)), v)


def mix(weights: Array, v: Array) -> Array:
    """weights @ v, except that a NaN which gets no weight must spoil nothing; 0 * NaN is NaN."""
    broken = ~np.isfinite(v)
    return np.where(np.abs(weights) @ broken > 0, np.nan, weights @ np.where(broken, 0, v))


def attention_scale(q: Array, scale: float | None) -> float:
    return 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale


def attention_weights(
    q: Array, k: Array, causal: bool, mask: ArrayLike | None, scale: float
) -> Array:
    """How much each query takes of each key's value: (..., queries, keys)."""
    queries, keys = q.shape[-2], k.shape[-2]
    scores = q @ k.swapaxes(-1, -2) * scale
    if causal:
        # The queries are the last positions, and each sees the keys up to its own.
        scores = np.where(np.tri(queries, keys, keys - queries, dtype=bool), scores, -np.inf)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf)
    return softmax(scores)


def linear_cross_entropy(x: ArrayLike, b: ArrayLike, targets: ArrayLike) -> Array:
    """Each row's -log softmax(x @ b)[target]."""
    logits = matmul(x, b)
    ids = checks.token_ids("linear_cross_entropy: targets", targets, logits.shape[-1])
    return cross_entropy(logits, ids)


def cross_entropy(logits: Array, ids: NDArray[np.int32]) -> Array:
    shifted: Array = logits - logits.max(axis=-1, keepdims=True, initial=-np.inf)
    log_total: Array = np.log(np.exp(shifted).sum(axis=-1))
    return log_total - np.take_along_axis(shifted, ids[..., None], axis=-1)[..., 0]


def float64(x: ArrayLike) -> Array:
    return np.asarray(x, np.float64)
