"""GPT-2's kernels, one at a time, on NumPy arrays.

Inputs may have any real dtype and any layout, and are left unchanged; results are float32.
Every kernel takes:

- `out`: a float32 array of the result's shape, which is filled and returned. It may be an input.
- `threads`: how many to run on; None is the cores that this process may use.
- `device`: "cpu", or "cuda" to copy the inputs to the GPU and the result back.

`gptkern.reference` has the same kernels in plain float64 NumPy.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from gptkern import _engine
from gptkern._base import arrays, checks
from gptkern._base.arrays import Floats, Output, Shape

__all__ = [
    "Packed",
    "add_layer_norm",
    "attention",
    "gelu",
    "layer_norm",
    "linear_cross_entropy",
    "matmul",
    "pack",
    "softmax",
]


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
    """
    form = checks.choice("matmul: activation", activation, (None, "gelu_tanh", "gelu")) or "none"
    threads = checks.threads(threads)
    a = arrays.floats("matmul: a", a, axes=1)
    b = _right_operand("matmul", "a", a.shape, b, threads, device)
    if bias is not None:
        bias = _per_column("matmul", "bias", bias, "b", b.shape)
    result = Output("matmul: out", out, (*a.shape[:-1], b.shape[1]), (a, bias))
    product = arrays.rows(result.buffer)
    _engine.matmul(arrays.rows(a), b._matrix, bias, form, product, threads=threads)
    return result.result()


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
    operation = "linear_cross_entropy"
    threads = checks.threads(threads)
    x = arrays.floats(f"{operation}: x", x, axes=1)
    b = _right_operand(operation, "x", x.shape, b, threads, device)
    ids = checks.token_ids(f"{operation}: targets", targets, b.shape[1])
    if ids.shape != x.shape[:-1]:
        raise _misfit(operation, "x", x.shape, "targets", ids.shape, x.shape[:-1])
    result = Output(f"{operation}: out", out, ids.shape, (x,))
    _engine.linear_cross_entropy(
        arrays.rows(x), b._matrix, ids.ravel(), result.buffer.ravel(), threads=threads
    )
    return result.result()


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
    threads, device = checks.threads(threads), checks.device(device)
    eps = checks.number("layer_norm: eps", eps, minimum=0)
    x = arrays.floats("layer_norm: x", x, axes=1)
    scale = _per_column("layer_norm", "scale", scale, "x", x.shape)
    shift = _per_column("layer_norm", "shift", shift, "x", x.shape)
    result = Output("layer_norm: out", out, x.shape, (x, scale, shift))
    x, normed = arrays.rows(x), arrays.rows(result.buffer)
    _engine.layer_norm(x, None, scale, shift, eps, normed, None, device=device, threads=threads)
    return result.result()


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
    operation = "add_layer_norm"
    threads, device = checks.threads(threads), checks.device(device)
    eps = checks.number(f"{operation}: eps", eps, minimum=0)
    x = arrays.floats(f"{operation}: x", x, axes=1)
    residual = arrays.floats(f"{operation}: residual", residual)
    if residual.shape != x.shape:
        raise _misfit(operation, "x", x.shape, "residual", residual.shape, x.shape)
    scale = _per_column(operation, "scale", scale, "x", x.shape)
    shift = _per_column(operation, "shift", shift, "x", x.shape)
    pair = (None, None) if out is None else out
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"{operation}: out must be a pair of arrays, not {checks.describe(out)}")
    inputs = (x, residual, scale, shift)
    normed, total = (Output(f"{operation}: out[{i}]", pair[i], x.shape, inputs) for i in (0, 1))
    if pair[0] is not None and pair[1] is not None and np.shares_memory(pair[0], pair[1]):
        raise ValueError(f"{operation}: out[0] and out[1] overlap; they must be separate arrays")
    x, residual, first, second = map(arrays.rows, (x, residual, normed.buffer, total.buffer))
    _engine.layer_norm(
        x, residual, scale, shift, eps, first, second, device=device, threads=threads
    )
    return normed.result(), total.result()


def gelu(
    x: ArrayLike,
    *,
    approximate: str = "tanh",
    out: Floats | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Floats:
    """GELU of each element: GPT-2's "tanh" form, or with approximate="none" the erf form."""
    threads, device = checks.threads(threads), checks.device(device)
    approximate = checks.choice("gelu: approximate", approximate, ("tanh", "none"))
    form = "gelu_tanh" if approximate == "tanh" else "gelu"
    x = arrays.floats("gelu: x", x)
    result = Output("gelu: out", out, x.shape, (x,))
    _engine.gelu(x.ravel(), form, result.buffer.ravel(), device=device, threads=threads)
    return result.result()


def softmax(
    x: ArrayLike, *, out: Floats | None = None, threads: int | None = None, device: str = "cpu"
) -> Floats:
    """exp(x) / sum(exp(x)) over the last axis. A row of nothing but -inf gives zeros."""
    threads, device = checks.threads(threads), checks.device(device)
    x = arrays.floats("softmax: x", x, axes=1)
    result = Output("softmax: out", out, x.shape, (x,))
    _engine.softmax(arrays.rows(x), arrays.rows(result.buffer), device=device, threads=threads)
    return result.result()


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
    threads, device = checks.threads(threads), checks.device(device)
    causal = checks.flag("attention: causal", causal)
    q = arrays.floats("attention: q", q, axes=2)
    k = arrays.floats("attention: k", k, axes=2)
    v = arrays.floats("attention: v", v, axes=2)
    keys, head_dim = k.shape[-2], q.shape[-1]
    if k.shape != (*q.shape[:-2], keys, head_dim):
        raise _misfit("attention", "q", q.shape, "k", k.shape, (*q.shape[:-2], keys, head_dim))
    if v.shape != k.shape:
        raise _misfit("attention", "k", k.shape, "v", v.shape, k.shape)
    if scale is None:
        scale = 1 / math.sqrt(max(head_dim, 1))
    scale = checks.number("attention: scale", scale)
    masks = index = None
    if mask is not None:
        masks, index = arrays.distinct_masks("attention: mask", mask, (*q.shape[:-1], keys))
    result = Output("attention: out", out, q.shape, (q, k, v))
    q, k, v, mixed = map(arrays.heads, (q, k, v, result.buffer))
    _engine.attention(q, k, v, causal, masks, index, scale, mixed, device=device, threads=threads)
    return result.result()


def _right_operand(
    operation: str, name: str, left: Shape, b: ArrayLike | Packed, threads: int, device: str | None
) -> Packed:
    if not isinstance(b, Packed):
        b = arrays.real(f"{operation}: b", b)
    if len(b.shape) != 2 or b.shape[0] != left[-1]:
        raise _misfit(operation, name, left, "b", b.shape, f"({left[-1]}, N)")
    if not isinstance(b, Packed):
        return pack(b, threads=threads, device="cpu" if device is None else device)
    if device is not None and checks.device(device) != b.device:
        raise ValueError(
            f"{operation}: device is {device!r} but b was packed for {b.device!r}; "
            f"use pack(b, device={device!r})"
        )
    return b


def _per_column(operation: str, name: str, value: ArrayLike, of: str, shape: Shape) -> Floats:
    vector = arrays.floats(f"{operation}: {name}", value)
    if vector.shape != shape[-1:]:
        raise _misfit(operation, of, shape, name, vector.shape, shape[-1:])
    return vector


def _misfit(
    operation: str, first: str, has: Shape, second: str, but: Shape, wanted: Shape | str
) -> ValueError:
    return ValueError(
        f"{operation}: {first} has shape {has} but {second} has shape {but}; "
        f"{second} should be {wanted}"
    )
