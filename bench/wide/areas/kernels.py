"""`gptkern.ops`: products beside NumPy, and the other kernels beside PyTorch's fastest own call."""

import math
from functools import partial
from typing import Any

import numpy as np

from bench.wide import Call, Case, rows
from gptkern import ops

WIDTH, HIDDEN, VOCABULARY = 768, 3072, 50257
BESIDE_TORCH: dict[str, Any] = {"against": "torch", "lead": 1.0, "floor": 5e-6}
ROWS = (4, WIDTH), (64, 100), (1024, WIDTH)
PRODUCTS = (4, 64, 64), (4, WIDTH, HIDDEN), (512, WIDTH, HIDDEN)
HEADS = (2, 4, 4, 16), (12, 1, 1024, 64), (12, 64, 64, 64), (12, 1024, 1024, 64)
HEAD_SIZES = (4, 64, 100), (4, WIDTH, VOCABULARY), (128, WIDTH, 8192)


def _any_product(random: np.random.Generator) -> tuple[int, int, int, int, str]:
    """Each size is as likely in any octave. A quarter are batches, and half have a transpose."""
    while True:
        m, k, n = (int(size) for size in 2 ** random.uniform(0, 13, 3))
        batch = int(2 ** random.uniform(1, 8)) if random.random() < 0.25 else 1
        operations, values = 2 * batch * m * k * n, batch * (m * k + k * n + m * n)
        # Smaller ones would take NumPy less than the floor.
        if (operations > 4e6 or values > 4e5) and operations < 8e9 and values < 16e6:
            layout = random.choice(
                ["a @ b", "a @ b.T", "a.T @ b", "a.T @ b.T"], p=[0.5, 0.3, 0.15, 0.05]
            )
            return batch, m, k, n, str(layout)


def _product(case: Case, size: tuple[int, int, int, int, str]) -> Call:
    batch, m, k, n, layout = size
    leading = [batch] * (batch > 1)
    a, b = (
        case.floats(*leading, *shape[::-1]).swapaxes(-1, -2)
        if turned
        else case.floats(*leading, *shape)
        for shape, turned in (((m, k), "a.T" in layout), ((k, n), "b.T" in layout))
    )
    # Into `out`, or the sides' allocators would differ by more than their kernels.
    out = np.empty((*leading, m, n), np.float32)
    return partial(_ours(case, "matmul") if case.ours else np.matmul, a, b, out=out)


_TITLE = "matmul, {} of {} x {} x {}, {}"
_BESIDE_NUMPY: dict[str, Any] = {"against": "numpy", "lead": 0.8, "floor": 10e-6}
usual_products = rows(
    _TITLE,
    *[
        (1, *shape, "a @ b")
        for shape in [(4, 8, 4), (64,) * 3, (256,) * 3, (2048,) * 3, (8, 50000, 8)]
    ],
    *[(1, m, WIDTH, HIDDEN, layout) for m in (1, 8, 512) for layout in ("a @ b", "a @ b.T")],
    (96, 128, 64, 128, "a @ b.T"),
    (24, 4, 64, 4, "a @ b"),
    **_BESIDE_NUMPY,
)(_product)
# A few may come out under the floor, and the mean is to have 50.
fresh_products = rows(_TITLE, _any_product, draws=56, mean_lead=1.1, **_BESIDE_NUMPY)(_product)


def _ours(case: Case, name: str) -> Any:
    return partial(getattr(ops, name), threads=case.threads)


def _arrays(case: Case, *shapes: tuple[int, ...]) -> list[Any]:
    return [_for_side(case, case.floats(*shape)) for shape in shapes]


def _for_side(case: Case, array: np.ndarray) -> Any:
    return array if case.ours else _torch(case).from_numpy(array)


def _torch(case: Case) -> Any:
    import torch

    torch.set_num_threads(case.threads)
    return torch


_ONE, _ID = np.ones((1, 1), np.float32), np.zeros(1, np.int64)
SMALLEST = {
    **dict.fromkeys(("gelu", "softmax", "sum_of_squares"), (_ONE,)),
    **dict.fromkeys(("matmul", "gelu_backward"), (_ONE,) * 2),
    **dict.fromkeys(("attention", "matmul_backward"), (_ONE,) * 3),
    "attention_backward": (_ONE,) * 4,
    "layer_norm": (_ONE, _ONE[0], _ONE[0]),
    "add_layer_norm": (_ONE, _ONE, _ONE[0], _ONE[0]),
    "layer_norm_backward": (_ONE, _ONE, _ONE[0]),
    "linear_cross_entropy": (_ONE, _ONE, _ID),
    "linear_cross_entropy_backward": (1.0, _ONE, _ONE, _ID),
    "embedding_backward": (_ONE, _ID, 1),
    "dropout": (_ONE, 0.1),
    "adamw": (*(_ONE,) * 4, 1),
}


@rows("the smallest call of {}", *SMALLEST, against=2.5e-6)
def smallest(case: Case, name: str) -> Call:
    return partial(getattr(ops, name), *SMALLEST[name])


@rows("matmul with bias and GELU, packed, {} x {} x {}", *PRODUCTS, **BESIDE_TORCH)
def linear(case: Case, size: tuple[int, int, int]) -> Call:
    m, k, n = size
    x, weight, bias = _arrays(case, (m, k), (n, k), (n,))
    if case.ours:
        return partial(_ours(case, "matmul"), x, ops.pack(weight.T), bias, activation="gelu_tanh")
    functional = _torch(case).nn.functional
    return lambda: functional.gelu(functional.linear(x, weight, bias), approximate="tanh")


@rows("matmul_backward, {} x {} x {}", *PRODUCTS, **BESIDE_TORCH)
def matmul_backward(case: Case, size: tuple[int, int, int]) -> Call:
    m, k, n = size
    grad, a, b = _arrays(case, (m, n), (m, k), (k, n))
    out = tuple(_arrays(case, (m, k), (k, n), (n,)))
    if case.ours:
        return partial(_ours(case, "matmul_backward"), grad, a, b, out=out)
    torch, a_t, b_t = _torch(case), a.T, b.T
    return lambda: (
        torch.mm(grad, b_t, out=out[0]),
        torch.mm(a_t, grad, out=out[1]),
        torch.sum(grad, 0, out=out[2]),
    )


@rows("layer_norm, {} x {}", *ROWS, **BESIDE_TORCH)
def layer_norm(case: Case, shape: tuple[int, int]) -> Call:
    x, scale, shift = _arrays(case, shape, shape[1:], shape[1:])
    if case.ours:
        return partial(_ours(case, "layer_norm"), x, scale, shift)
    return partial(_torch(case).layer_norm, x, shape[1:], scale, shift)


@rows("add_layer_norm, {} x {}", *ROWS, **BESIDE_TORCH)
def add_layer_norm(case: Case, shape: tuple[int, int]) -> Call:
    x, residual, scale, shift = _arrays(case, shape, shape, shape[1:], shape[1:])
    if case.ours:
        return partial(_ours(case, "add_layer_norm"), x, residual, scale, shift)
    norm = _torch(case).layer_norm
    return lambda: (norm(total := x + residual, shape[1:], scale, shift), total)


@rows("layer_norm_backward, {} x {}", *ROWS, **BESIDE_TORCH)
def layer_norm_backward(case: Case, shape: tuple[int, int]) -> Call:
    """PyTorch is given the means and deviations, which gptkern finds again."""
    grad, x, scale = _arrays(case, shape, shape, shape[1:])
    if case.ours:
        return partial(_ours(case, "layer_norm_backward"), grad, x, scale)
    aten = _torch(case).ops.aten
    _, *saved = aten.native_layer_norm(x, shape[1:], scale, scale, 1e-5)
    kernel = aten.native_layer_norm_backward.default
    return partial(kernel, grad, x, shape[1:], *saved, scale, scale, [True] * 3)


_GELUS = [(form, m, HIDDEN) for m in (4, 1024) for form in ("tanh", "none")]


@rows("gelu, approximate={}, {} x {}", *_GELUS, **BESIDE_TORCH)
def gelu(case: Case, size: tuple[str, int, int]) -> Call:
    kernel = _ours(case, "gelu") if case.ours else _torch(case).nn.functional.gelu
    return partial(kernel, *_arrays(case, size[1:]), approximate=size[0])


@rows("gelu_backward, approximate={}, {} x {}", *_GELUS, **BESIDE_TORCH)
def gelu_backward(case: Case, size: tuple[str, int, int]) -> Call:
    kernel = (
        _ours(case, "gelu_backward") if case.ours else _torch(case).ops.aten.gelu_backward.default
    )
    return partial(kernel, *_arrays(case, size[1:], size[1:]), approximate=size[0])


@rows("softmax, {} x {}", *ROWS, (4096, 10), (1, VOCABULARY), (64, VOCABULARY), **BESIDE_TORCH)
def softmax(case: Case, shape: tuple[int, int]) -> Call:
    (x,) = _arrays(case, shape)
    return partial(_ours(case, "softmax"), x) if case.ours else partial(x.softmax, -1)


def _heads(case: Case, size: tuple[int, int, int, int]) -> list[Any]:
    """The gradient, q, k and v."""
    heads, queries, keys, width = size
    return _arrays(case, *((1, heads, tokens, width) for tokens in (queries, queries, keys, keys)))


@rows("attention, {} heads, {} x {} x {}", *HEADS, **BESIDE_TORCH)
def attention(case: Case, size: tuple[int, int, int, int]) -> Call:
    _, *qkv = _heads(case, size)
    if case.ours:
        return partial(_ours(case, "attention"), *qkv)
    kernel = _torch(case).nn.functional.scaled_dot_product_attention
    return partial(kernel, *qkv, is_causal=size[1] > 1)


@rows("attention with padding, {} heads, {} x {} x {}", HEADS[0], HEADS[2], **BESIDE_TORCH)
def masked_attention(case: Case, size: tuple[int, int, int, int]) -> Call:
    _, *qkv = _heads(case, size)
    mask = _for_side(case, np.arange(size[2])[None] < 0.7 * size[2])
    if case.ours:
        return partial(_ours(case, "attention"), *qkv, causal=False, mask=mask)
    return partial(_torch(case).nn.functional.scaled_dot_product_attention, *qkv, mask)


@rows("attention_backward, {} heads, {} x {} x {}", *HEADS, **BESIDE_TORCH)
def attention_backward(case: Case, size: tuple[int, int, int, int]) -> Call:
    """PyTorch is given the result and the rows' sums, which gptkern finds again."""
    grad, *qkv = _heads(case, size)
    if case.ours:
        return partial(_ours(case, "attention_backward"), grad, *qkv)
    aten, causal = _torch(case).ops.aten, size[1] > 1
    saved = aten._scaled_dot_product_flash_attention_for_cpu(*qkv, 0.0, causal)
    kernel = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    return partial(kernel, grad, *qkv, *saved, 0.0, causal)


def _head(case: Case, size: tuple[int, int, int]) -> tuple[Any, Any, Any]:
    m, k, n = size
    x, table = _arrays(case, (m, k), (n, k))
    return x, table.T, _for_side(case, case.random.integers(n, size=m))


@rows("linear_cross_entropy, {} x {} x {}", *HEAD_SIZES, **BESIDE_TORCH)
def linear_cross_entropy(case: Case, size: tuple[int, int, int]) -> Call:
    x, b, targets = _head(case, size)
    if case.ours:
        return partial(_ours(case, "linear_cross_entropy"), x, b, targets)
    loss = _torch(case).nn.functional.cross_entropy
    return lambda: loss(x @ b, targets, reduction="none")


@rows("linear_cross_entropy_backward, {} x {} x {}", *HEAD_SIZES, **BESIDE_TORCH)
def linear_cross_entropy_backward(case: Case, size: tuple[int, int, int]) -> Call:
    x, b, targets = _head(case, size)
    if case.ours:
        out = None, None, np.empty_like(b)  # PyTorch's allocator keeps its memory too
        return partial(_ours(case, "linear_cross_entropy_backward"), 1.0, x, b, targets, out=out)
    torch, inputs = _torch(case), (x.requires_grad_(), b.requires_grad_())

    def there_and_back() -> tuple[Any, ...]:
        losses = torch.nn.functional.cross_entropy(x @ b, targets, reduction="none")
        return losses, *torch.autograd.grad(losses.sum(), inputs)

    return there_and_back


@rows("embedding_backward, {} x {} into {}", (4, 64, 256), (1024, WIDTH, 4096), **BESIDE_TORCH)
def embedding_backward(case: Case, size: tuple[int, int, int]) -> Call:
    given = *_arrays(case, size[:2]), _for_side(case, case.random.integers(size[2], size=size[0]))
    if case.ours:
        return partial(_ours(case, "embedding_backward"), *given, size[2])
    kernel = _torch(case).ops.aten.embedding_dense_backward.default
    return partial(kernel, *given, size[2], -1, False)


@rows("dropout, {} x {}", *ROWS, same=False, **BESIDE_TORCH)
def dropout(case: Case, shape: tuple[int, int]) -> Call:
    (x,) = _arrays(case, shape)
    return (
        partial(_ours(case, "dropout"), x, 0.1)
        if case.ours
        else partial(_torch(case).dropout, x, 0.1, True)
    )


@rows("sum_of_squares, {} x {}", *ROWS, (WIDTH, HIDDEN), **BESIDE_TORCH)
def sum_of_squares(case: Case, shape: tuple[int, int]) -> Call:
    (x,) = _arrays(case, (math.prod(shape),))
    return partial(_ours(case, "sum_of_squares"), x) if case.ours else partial(x.dot, x)


@rows("adamw in place, {} x {}", *ROWS, (WIDTH, HIDDEN), **BESIDE_TORCH)
def adamw(case: Case, shape: tuple[int, int]) -> Call:
    weights, grad, first, second = _arrays(case, *[shape] * 4)
    state = weights, first, second
    second *= second
    if case.ours:
        return partial(_ours(case, "adamw"), weights, grad, first, second, 9, lr=0.01, out=state)
    torch = _torch(case)
    lists = [weights], [grad], [first], [second], [], [torch.tensor(9.0)]
    numbers = {"lr": 0.01, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0, "eps": 1e-8}
    update = partial(torch._fused_adamw_, *lists, **numbers, amsgrad=False, maximize=False)
    return lambda: update() or state
