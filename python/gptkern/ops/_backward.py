"""The kernels of training, which run on the CPU only.

`grad` is the gradient of the loss with respect to the forward kernel's result, and has its shape.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gptkern import _engine
from gptkern._base import arrays, checks
from gptkern._base.arrays import Floats, Output, heads, rows
from gptkern.ops import _operands as operands

_Three: TypeAlias = tuple[Floats, Floats, Floats]
_ThreeOut: TypeAlias = tuple[Floats | None, Floats | None, Floats | None] | None


def matmul_backward(
    grad: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    *,
    dtype: str = "float32",
    out: _ThreeOut = None,
    threads: int | None = None,
    device: str = "cpu",
) -> _Three:
    """The gradients of a (..., K), b (K, N) and the bias (N,), in a @ b + bias.

    `dtype` is "float32", "int16", "bfloat16" or "int8": the precision of the two products.
    """
    operation = "matmul_backward"
    threads, dtype = _threads(threads, device), checks.dtype(dtype)
    a, b = arrays.floats(f"{operation}: a", a, axes=1), arrays.floats(f"{operation}: b", b)
    operands.require_right_matrix(operation, "a", a.shape, b.shape)
    grad = operands.like(operation, "grad", grad, "a", a.shape, (*a.shape[:-1], b.shape[1]))
    results = operands.outputs(operation, out, [a.shape, b.shape, b.shape[1:]], [(grad, a, b)] * 3)
    grad_a, grad_b, grad_bias = (result.buffer for result in results)
    _engine.matmul_backward(
        rows(grad),
        rows(a),
        b,
        dtype,
        rows(grad_a),
        grad_b,
        grad_bias,
        device=device,
        threads=threads,
    )
    return _finish(results)


def layer_norm_backward(
    grad: ArrayLike,
    x: ArrayLike,
    scale: ArrayLike,
    *,
    eps: float = 1e-5,
    out: _ThreeOut = None,
    threads: int | None = None,
    device: str = "cpu",
) -> _Three:
    """The gradients of x, scale and shift."""
    operation = "layer_norm_backward"
    threads, eps = _threads(threads, device), checks.number(f"{operation}: eps", eps, minimum=0)
    x = arrays.floats(f"{operation}: x", x, axes=1)
    grad = operands.like(operation, "grad", grad, "x", x.shape)
    scale = operands.per_column(operation, "scale", scale, "x", x.shape)
    shapes = [x.shape, scale.shape, scale.shape]
    results = operands.outputs(operation, out, shapes, [(grad, x, scale)] * 3)
    grad_x, grad_scale, grad_shift = (result.buffer for result in results)
    _engine.layer_norm_backward(
        rows(grad),
        rows(x),
        scale,
        eps,
        rows(grad_x),
        grad_scale,
        grad_shift,
        device=device,
        threads=threads,
    )
    return _finish(results)


def gelu_backward(
    grad: ArrayLike,
    x: ArrayLike,
    *,
    approximate: str = "tanh",
    out: Floats | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Floats:
    """The gradient of x."""
    operation = "gelu_backward"
    threads, form = _threads(threads, device), operands.gelu_form(operation, approximate)
    x = arrays.floats(f"{operation}: x", x)
    grad = operands.like(operation, "grad", grad, "x", x.shape)
    result = Output(f"{operation}: out", out, x.shape, (grad, x))
    _engine.gelu_backward(
        grad.ravel(), x.ravel(), form, result.buffer.ravel(), device=device, threads=threads
    )
    return result.result()


def attention_backward(
    grad: ArrayLike,
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    causal: bool = True,
    mask: ArrayLike | None = None,
    scale: float | None = None,
    out: _ThreeOut = None,
    threads: int | None = None,
    device: str = "cpu",
) -> _Three:
    """The gradients of q, k and v, without storing the (queries, keys) matrix.

    Keys and values must be finite, also where they are masked.
    """
    operation = "attention_backward"
    threads = _threads(threads, device)
    given = operands.Attention.checked(operation, q, k, v, causal, mask, scale)
    q, k, v = given.qkv
    grad = operands.like(operation, "grad", grad, "q", q.shape)
    results = operands.outputs(operation, out, [q.shape, k.shape, v.shape], [(grad, q, k, v)] * 3)
    grad, q, k, v = map(heads, (grad, q, k, v))
    grad_q, grad_k, grad_v = (heads(result.buffer) for result in results)
    _engine.attention_backward(
        grad, q, k, v, *given.options, grad_q, grad_k, grad_v, device=device, threads=threads
    )
    return _finish(results)


def linear_cross_entropy_backward(
    grad: ArrayLike,
    x: ArrayLike,
    b: ArrayLike,
    targets: ArrayLike,
    *,
    dtype: str = "float32",
    out: _ThreeOut = None,
    threads: int | None = None,
    device: str = "cpu",
) -> _Three:
    """Each row's loss, and the gradients of x and b, without storing all of x @ b.

    `grad` has the shape of `targets`, or is one number for all: 1 / n for the mean of n losses.
    b costs no copy if it is a transposed view, like an embedding's `table.T`.
    """
    operation = "linear_cross_entropy_backward"
    threads, dtype = _threads(threads, device), checks.dtype(dtype)
    x, b = arrays.floats(f"{operation}: x", x, axes=1), arrays.real(f"{operation}: b", b)
    operands.require_right_matrix(operation, "x", x.shape, b.shape)
    ids = operands.ids_per_row(operation, "targets", targets, b.shape[1], "x", x.shape)
    if (grad := arrays.real(f"{operation}: grad", grad)).ndim == 0:
        grad = np.broadcast_to(grad, ids.shape)
    grad = operands.like(operation, "grad", grad, "targets", ids.shape)
    table = arrays.floats(f"{operation}: b", b.T)
    results = operands.outputs(
        operation, out, [ids.shape, x.shape, b.shape], [(grad, x, table)] * 3
    )
    losses, grad_x, grad_table = results[0].buffer, results[1].buffer, np.empty_like(table)
    _engine.linear_cross_entropy_backward(
        rows(x),
        table,
        ids.ravel(),
        grad.ravel(),
        dtype,
        losses.ravel(),
        rows(grad_x),
        grad_table,
        device=device,
        threads=threads,
    )
    results[2].buffer = grad_table.T
    return _finish(results)


def embedding_backward(
    grad: ArrayLike,
    ids: ArrayLike,
    vocab_size: int,
    *,
    out: Floats | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Floats:
    """The gradient of `table` (vocab_size, width) in table[ids]. grad is (..., width)."""
    operation = "embedding_backward"
    threads = _threads(threads, device)
    vocab_size = checks.integer(f"{operation}: vocab_size", vocab_size, 0, 2**31 - 1)
    grad = arrays.floats(f"{operation}: grad", grad, axes=1)
    ids = operands.ids_per_row(operation, "ids", ids, vocab_size, "grad", grad.shape)
    result = Output(f"{operation}: out", out, (vocab_size, grad.shape[-1]), (grad,))
    _engine.embedding_backward(
        rows(grad), ids.ravel(), result.buffer, device=device, threads=threads
    )
    return result.result()


def dropout(
    x: ArrayLike,
    rate: float,
    *,
    seed: int = 0,
    out: Floats | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Floats:
    """Zeroes about `rate` of the values, and divides the rest by 1 - rate.

    The seed and the shape decide which, so the same call on a gradient is the backward kernel.
    """
    threads = _threads(threads, device)
    rate, seed = checks.fraction("dropout: rate", rate), checks.seed("dropout: seed", seed)
    x = arrays.floats("dropout: x", x, axes=1)
    result = Output("dropout: out", out, x.shape, (x,))
    _engine.dropout(rows(x), rate, seed, rows(result.buffer), device=device, threads=threads)
    return result.result()


def sum_of_squares(x: ArrayLike, *, threads: int | None = None, device: str = "cpu") -> float:
    """The norm of several gradients together is the root of the total of these."""
    threads = _threads(threads, device)
    return _engine.sum_of_squares(
        arrays.floats("sum_of_squares: x", x).ravel(), device=device, threads=threads
    )


def adamw(
    weights: ArrayLike,
    grad: ArrayLike,
    first: ArrayLike,
    second: ArrayLike,
    step: int,
    *,
    lr: float = 1e-4,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    out: _ThreeOut = None,
    threads: int | None = None,
    device: str = "cpu",
) -> _Three:
    """The weights and the two moments after update number `step`, counted from 1.

    The moments start as zeros. `out=(weights, first, second)` updates in place, with no copy.
    """
    threads, step = _threads(threads, device), checks.integer("adamw: step", step, 1)
    lr = checks.number("adamw: lr", lr, minimum=0)
    betas, eps = checks.betas("adamw: betas", betas), checks.divisor("adamw: eps", eps)
    decay = checks.number("adamw: weight_decay", weight_decay, minimum=0)
    weights = arrays.floats("adamw: weights", weights)
    grad, first, second = (
        operands.like("adamw", name, value, "weights", weights.shape)
        for name, value in (("grad", grad), ("first", first), ("second", second))
    )
    others = [(grad, first, second), (grad, weights, second), (grad, weights, first)]
    results = operands.outputs("adamw", out, [weights.shape] * 3, others)
    for result, before in zip(results, (weights, first, second), strict=True):
        result.buffer[...] = before  # NumPy skips a copy of an array onto itself
    weights, first, second = (result.buffer.ravel() for result in results)
    _engine.adamw(
        weights,
        grad.ravel(),
        first,
        second,
        step,
        lr,
        *betas,
        eps,
        decay,
        device=device,
        threads=threads,
    )
    return _finish(results)


def _threads(threads: int | None, device: str) -> int:
    checks.training_device(device)
    return checks.threads(threads)


def _finish(results: list[Output]) -> _Three:
    first, second, third = (result.result() for result in results)
    return first, second, third
