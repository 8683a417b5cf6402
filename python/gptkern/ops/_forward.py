"""The kernels of the forward pass."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern import _engine
from gptkern._base import arrays, checks
from gptkern._base.arrays import Floats, Output, Shape
from gptkern.ops import _operands as operands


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
    form = checks.choice("matmul: activation", activation, (None, "gelu_tanh", "gelu")) or "none"
    threads = checks.threads(threads)
    a = arrays.floats("matmul: a", a, axes=1)
    if not isinstance(b, Packed) and (batch := arrays.real("matmul: b", b)).ndim > 2:
        return _batched_matmul(a, batch, bias, activation, out, threads, device)
    b = _right_operand("matmul", "a", a.shape, b, threads, device)
    if bias is not None:
        bias = operands.per_column("matmul", "bias", bias, "b", b.shape)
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
    ids = operands.ids_per_row(operation, "targets", targets, b.shape[1], "x", x.shape)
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
    scale = operands.per_column("layer_norm", "scale", scale, "x", x.shape)
    shift = operands.per_column("layer_norm", "shift", shift, "x", x.shape)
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
    residual = operands.like(operation, "residual", residual, "x", x.shape)
    scale = operands.per_column(operation, "scale", scale, "x", x.shape)
    shift = operands.per_column(operation, "shift", shift, "x", x.shape)
    normed, total = operands.outputs(
        operation, out, [x.shape] * 2, [(x, residual, scale, shift)] * 2
    )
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
    form = operands.gelu_form("gelu", approximate)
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
    given = operands.Attention.checked("attention", q, k, v, causal, mask, scale)
    q, k, v = given.qkv
    result = Output("attention: out", out, q.shape, (q, k, v))
    q, k, v, mixed = map(arrays.heads, (q, k, v, result.buffer))
    _engine.attention(q, k, v, *given.options, mixed, device=device, threads=threads)
    return result.result()


def _batched_matmul(
    a: Floats,
    b: NDArray[Any],
    bias: ArrayLike | None,
    activation: str | None,
    out: Floats | None,
    threads: int,
    device: str | None,
) -> Floats:
    """Each matrix of b is packed once, and takes all the rows of a that meet it."""
    if b.shape[-2] != a.shape[-1] or any(
        1 not in (m, n) and m != n for m, n in zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    ):
        wanted = f"(..., {a.shape[-1]}, N), with leading axes that broadcast to {a.shape[:-2]}"
        raise operands.misfit("matmul", "a", a.shape, "b", b.shape, wanted)
    if bias is not None:
        bias = operands.per_column("matmul", "bias", bias, "b", b.shape)
    checks.device("cpu" if device is None else device)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = Output("matmul: out", out, (*batch, *a.shape[-2:-1], b.shape[-1]), (a, b, bias))
    a = np.broadcast_to(a, (*batch, *a.shape[-2:]))
    for index in np.ndindex(b.shape[:-2]) if result.buffer.size else ():
        meets = [at if size > 1 else slice(None) for at, size in zip(index, b.shape, strict=False)]
        part = (*[slice(None)] * (len(batch) - len(meets)), *meets)
        options: dict[str, Any] = {"activation": activation, "threads": threads, "device": device}
        matmul(a[part], b[index], bias, out=result.buffer[part], **options)
    return result.result()


def _right_operand(
    operation: str, name: str, left: Shape, b: ArrayLike | Packed, threads: int, device: str | None
) -> Packed:
    if not isinstance(b, Packed):
        b = arrays.real(f"{operation}: b", b)
    operands.require_right_matrix(operation, name, left, b.shape)
    if not isinstance(b, Packed):
        return pack(b, threads=threads, device="cpu" if device is None else device)
    if device is not None and checks.device(device) != b.device:
        raise ValueError(
            f"{operation}: device is {device!r} but b was packed for {b.device!r}; "
            f"use pack(b, device={device!r})"
        )
    return b
