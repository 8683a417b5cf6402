"""Each kernel's gradients, and the update.

`grad` is the gradient of the loss with respect to the kernel's result. A backward kernel turns it
into the gradients with respect to the kernel's inputs, by the chain rule.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from gptkern._base import checks
from gptkern._base.arrays import rows
from gptkern.reference._kernels import (
    Array,
    attention_scale,
    attention_weights,
    float64,
    linear_cross_entropy,
    matmul,
    normal_below,
    softmax,
)


def matmul_backward(grad: ArrayLike, a: ArrayLike, b: ArrayLike) -> tuple[Array, Array, Array]:
    """The gradients of a, b and the bias. Every row uses b and the bias, so theirs are sums."""
    grad, a, b = float64(grad), float64(a), float64(b)
    return grad @ b.T, rows(a).T @ rows(grad), rows(grad).sum(axis=0)


def layer_norm_backward(
    grad: ArrayLike, x: ArrayLike, scale: ArrayLike, *, eps: float = 1e-5
) -> tuple[Array, Array, Array]:
    """The gradients of x, scale and shift."""
    grad, x = float64(grad), float64(x)

    def mean(values: Array) -> Array:
        total: Array = values.sum(axis=-1, keepdims=True)
        return total / max(x.shape[-1], 1)

    deviation = np.sqrt(mean(np.square(x - mean(x))) + eps)
    normed = (x - mean(x)) / deviation
    grad_normed = grad * float64(scale)
    # The norm undoes any shift or stretch of a row, so those two parts of the gradient are lost.
    grad_x = (grad_normed - mean(grad_normed) - normed * mean(grad_normed * normed)) / deviation
    return grad_x, rows(grad * normed).sum(axis=0), rows(grad).sum(axis=0)


def gelu_backward(grad: ArrayLike, x: ArrayLike, *, approximate: str = "tanh") -> Array:
    """The gradient of x. GELU is x * chance(x), so its slope is chance + x * chance's slope."""
    x = float64(x)
    chance = normal_below(x, approximate)
    if approximate == "tanh":
        slope = 2 * chance * (1 - chance) * math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * x * x)
    else:
        slope = np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    result: Array = float64(grad) * (chance + x * slope)
    return result


def attention_backward(
    grad: ArrayLike,
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    causal: bool = True,
    mask: ArrayLike | None = None,
    scale: float | None = None,
) -> tuple[Array, Array, Array]:
    """The gradients of q, k and v."""
    grad, q, k, v = float64(grad), float64(q), float64(k), float64(v)
    scale = attention_scale(q, scale)
    weights = attention_weights(q, k, causal, mask, scale)
    grad_q, grad_k = attention_weights_backward(grad @ v.swapaxes(-1, -2), weights, q, k, scale)
    return grad_q, grad_k, weights.swapaxes(-1, -2) @ grad


def attention_weights_backward(
    grad: Array, weights: Array, q: Array, k: Array, scale: float
) -> tuple[Array, Array]:
    """The gradients of q and k. A masked key has the weight 0, and so gets nothing."""
    # Weights sum to 1, so a higher score helps only as far as its key is better than the average.
    grad_scores = weights * (grad - (weights * grad).sum(axis=-1, keepdims=True)) * scale
    return grad_scores @ k, grad_scores.swapaxes(-1, -2) @ q


def linear_cross_entropy_backward(
    grad: ArrayLike, x: ArrayLike, b: ArrayLike, targets: ArrayLike
) -> tuple[Array, Array, Array]:
    """Each row's loss, and the gradients of x and b. For the mean of n losses, `grad` is 1 / n."""
    losses = linear_cross_entropy(x, b, targets)
    grad_logits = float64(grad)[..., None] * cross_entropy_slopes(matmul(x, b), targets)
    grad_x, grad_b, _ = matmul_backward(grad_logits, x, b)
    return losses, grad_x, grad_b


def cross_entropy_slopes(logits: Array, targets: ArrayLike) -> Array:
    """The gradient of a row's loss: its probabilities, less 1 at the target."""
    slopes: Array = softmax(logits) - (np.arange(logits.shape[-1]) == np.expand_dims(targets, -1))
    return slopes


def embedding_backward(grad: ArrayLike, ids: ArrayLike, vocab_size: int) -> Array:
    """The gradient of `table` in table[ids]: each id's row is the sum over the id's uses."""
    grad = float64(grad)
    grad_table = np.zeros((vocab_size, grad.shape[-1]))
    np.add.at(grad_table, checks.token_ids("embedding_backward: ids", ids, vocab_size), grad)
    return grad_table


def sum_of_squares(x: ArrayLike) -> float:
    """The norm of several gradients together is the root of the total of these."""
    return float(np.square(float64(x)).sum())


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
) -> tuple[Array, Array, Array]:
    """The weights and the two moments after update number `step`, counted from 1."""
    # The moments are running means of the gradient and of its square.
    mean = betas[0] * float64(first) + (1 - betas[0]) * float64(grad)
    square = betas[1] * float64(second) + (1 - betas[1]) * np.square(float64(grad))
    # They start at 0, so early on they are too small by these factors.
    small = 1 - betas[0] ** step, 1 - betas[1] ** step
    direction = mean / small[0] / (np.sqrt(square / small[1]) + eps)
    return float64(weights) * (1 - lr * weight_decay) - lr * direction, mean, square
