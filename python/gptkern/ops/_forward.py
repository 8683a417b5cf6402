"""The kernels of the forward pass."""

import numpy as np
from numpy.typing import ArrayLike

from gptkern import _engine
from gptkern._base import arrays, checks
from gptkern._base.arrays import Floats


class Packed:
    """A right-hand matrix in the layout that the kernels read. Made by `pack`."""

    def __init__(self, matrix: _engine.Packed, /) -> None:
        if not isinstance(matrix, _engine.Packed):
            raise TypeError("use gptkern.ops.pack")
        self._matrix = matrix

    @property
    def shape(self) -> tuple[int, int]:
        """(K, N)."""
        return self._matrix.shape

    @property
    def dtype(self) -> str:
        """The precision of products with it."""
        return self._matrix.dtype

    @property
    def device(self) -> str:
        """Where products with it run."""
        return self._matrix.device

    def __repr__(self) -> str:
        return f"Packed(shape={self.shape}, dtype={self.dtype!r}, device={self.device!r})"


def pack(
    b: ArrayLike, dtype: str = "float32", *, threads: int | None = None, device: str = "cpu"
) -> Packed:
    """Copies a (K, N) matrix once, for many calls of `matmul` or `linear_cross_entropy`.

    `dtype` is "float32", "int16", "bfloat16" or "int8": the precision of products with it.
    """
    dtype, threads, device = checks.dtype(dtype), checks.threads(threads), checks.device(device)
    b = arrays.real("pack: b", b)
    if b.ndim != 2:
        raise ValueError(f"pack: b has shape {b.shape}; it should be a matrix, (K, N)")
    b = b.astype(np.float32, copy=False)
    return Packed(_engine.Packed(b, dtype=dtype, device=device, threads=threads))


def matmul(
    a: ArrayLike,
    b: ArrayLike | Packed,
    bias: ArrayLike | None = None,
    *,
    activation: str | None = None,
    out: Floats | None = None,
    threads: int | None = None,
    device: str | None = None,
) -> Floats:
    """activation(a @ b + bias), for a (..., K), b (K, N) and bias (N,).

    `activation` is None, "gelu_tanh" or "gelu" (the erf form). `device` is by default the one
    that b was packed for, or else the CPU.

    b may be a batch, (..., K, N). The axes before the last two then broadcast, as in NumPy.
    """
    return _engine.matmul(a, _unwrapped(b), bias, activation, out, threads, device)


def linear_cross_entropy(
    x: ArrayLike,
    b: ArrayLike | Packed,
    targets: ArrayLike,
    *,
    out: Floats | None = None,
    threads: int | None = None,
    device: str | None = None,
) -> Floats:
    """Each row's -log softmax(x @ b)[target], in nats, without storing x @ b.

    x is (..., K) and b is (K, N); targets and the result are (...). `device` is as in `matmul`.
    """
    return _engine.linear_cross_entropy(x, _unwrapped(b), targets, out, threads, device)


def layer_norm(
    x: ArrayLike,
    scale: ArrayLike,
    shift: ArrayLike,
    *,
    eps: float = 1e-5,
    out: Floats | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Floats:
    """(x - mean) / sqrt(variance + eps) * scale + shift over the last axis; variance is biased."""
    return _engine.layer_norm(False, x, None, scale, shift, eps, out, threads, device)


def add_layer_norm(
    x: ArrayLike,
    residual: ArrayLike,
    scale: ArrayLike,
    shift: ArrayLike,
    *,
    eps: float = 1e-5,
    out: tuple[Floats | None, Floats | None] | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> tuple[Floats, Floats]:
    """(layer_norm(x + residual), x + residual) in one pass. `out` is a pair; either may be None."""
    return _engine.layer_norm(True, x, residual, scale, shift, eps, out, threads, device)


def gelu(
    x: ArrayLike,
    *,
    approximate: str = "tanh",
    out: Floats | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Floats:
    """GELU of each element: GPT-2's "tanh" form, or with approximate="none" the erf form."""
    return _engine.gelu(x, approximate, out, threads, device)


def softmax(
    x: ArrayLike, *, out: Floats | None = None, threads: int | None = None, device: str = "cpu"
) -> Floats:
    """exp(x) / sum(exp(x)) over the last axis. A row of nothing but -inf gives zeros."""
    return _engine.softmax(x, out, threads, device)


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    causal: bool = True,
    mask: ArrayLike | None = None,
    scale: float | None = None,
    out: Floats | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Floats:
    """softmax(q @ k.T * scale) @ v, without storing the (queries, keys) matrix.

    q is (..., heads, queries, head_dim); k and v are (..., heads, keys, head_dim). The queries are
    the last positions. `mask` is boolean, True to attend, and broadcasts to (..., heads, queries,
    keys); it applies on top of `causal`. A query with nothing to attend gives zeros. `scale` is by
    default 1 / sqrt(head_dim).
    """
    return _engine.attention(q, k, v, causal, mask, scale, out, threads, device)


def _unwrapped(b: ArrayLike | Packed) -> ArrayLike | _engine.Packed:
    return b._matrix if isinstance(b, Packed) else b
