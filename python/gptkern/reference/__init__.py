"""The oracle: every kernel, the whole of GPT-2, and their gradients, in plain float64 NumPy.

It shares no arithmetic with the engine, which is tested against it. Nothing here is fast.
"""

from gptkern.reference._backward import (
    adamw,
    attention_backward,
    embedding_backward,
    gelu_backward,
    layer_norm_backward,
    linear_cross_entropy_backward,
    matmul_backward,
    sum_of_squares,
)
from gptkern.reference._dropout import dropout
from gptkern.reference._kernels import (
    add_layer_norm,
    attention,
    gelu,
    layer_norm,
    linear_cross_entropy,
    matmul,
    softmax,
)
from gptkern.reference._model import GPT2

__all__ = [
    "GPT2",
    "adamw",
    "add_layer_norm",
    "attention",
    "attention_backward",
    "dropout",
    "embedding_backward",
    "gelu",
    "gelu_backward",
    "layer_norm",
    "layer_norm_backward",
    "linear_cross_entropy",
    "linear_cross_entropy_backward",
    "matmul",
    "matmul_backward",
    "softmax",
    "sum_of_squares",
]
