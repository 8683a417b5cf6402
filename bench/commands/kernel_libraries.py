"""Each kernel as gptkern, NumPy and PyTorch run it, under gptkern.ops's names."""

import math
from functools import partial
from typing import Any

import numpy as np

from gptkern import ops


class GptkernKernels:
    def __init__(self, threads: int, dtype: str = "float32") -> None:
        self.threads, self.dtype = threads, dtype

    def array(self, values: np.ndarray) -> np.ndarray:
        return values

    def weights(self, values: np.ndarray) -> Any:
        return ops.pack(values, dtype=self.dtype)

    def __getattr__(self, name: str) -> Any:
        return partial(getattr(ops, name), threads=self.threads)


class NumpyKernels:
    def __init__(self, threads: int) -> None:
        """Its BLAS takes the thread count from the environment; the rest runs on one thread."""

    array = weights = staticmethod(np.copy)

    def matmul(self, a: Any, b: Any, bias: Any = None, activation: str | None = None) -> Any:
        product = a @ b
        if bias is not None:
            product += bias
        return self.gelu(product) if activation else product

    def layer_norm(self, x: Any, scale: Any, shift: Any) -> Any:
        centred = x - x.mean(-1, keepdims=True)
        centred /= np.sqrt(np.square(centred).mean(-1, keepdims=True) + 1e-5)
        return centred * scale + shift

    def add_layer_norm(self, x: Any, residual: Any, scale: Any, shift: Any) -> Any:
        total = x + residual
        return self.layer_norm(total, scale, shift), total

    def gelu(self, x: Any, approximate: str = "tanh") -> Any:
        if approximate != "tanh":
            raise NotImplementedError("NumPy has no erf")
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))

    def softmax(self, x: Any) -> Any:
        shifted = x - x.max(-1, keepdims=True)
        np.exp(shifted, out=shifted)
        shifted /= shifted.sum(-1, keepdims=True)
        return shifted

    def attention(self, q: Any, k: Any, v: Any, causal: bool) -> Any:
        scores = q / math.sqrt(q.shape[-1]) @ k.swapaxes(-1, -2)
        if causal:
            scores += np.triu(np.full(scores.shape[-2:], -np.inf, np.float32), 1)
        return self.softmax(scores) @ v

    def linear_cross_entropy(self, x: Any, b: Any, targets: Any) -> Any:
        logits = x @ b
        logits -= logits.max(-1, keepdims=True)
        chosen = logits[np.arange(len(x)), targets]
        return np.log(np.exp(logits, out=logits).sum(-1)) - chosen


class TorchKernels:
    def __init__(self, threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        self.array, self.functional = torch.from_numpy, torch.nn.functional

    def weights(self, values: np.ndarray) -> Any:
        return self.array(values.T.copy())  # as nn.Linear keeps them

    def matmul(self, a: Any, b: Any, bias: Any = None, activation: str | None = None) -> Any:
        product = self.functional.linear(a, b, bias)
        return self.gelu(product) if activation else product

    def layer_norm(self, x: Any, scale: Any, shift: Any) -> Any:
        return self.functional.layer_norm(x, scale.shape, scale, shift)

    def add_layer_norm(self, x: Any, residual: Any, scale: Any, shift: Any) -> Any:
        total = x + residual
        return self.layer_norm(total, scale, shift), total

    def gelu(self, x: Any, approximate: str = "tanh") -> Any:
        return self.functional.gelu(x, approximate=approximate)

    def softmax(self, x: Any) -> Any:
        return x.softmax(-1)

    def attention(self, q: Any, k: Any, v: Any, causal: bool) -> Any:
        return self.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def linear_cross_entropy(self, x: Any, b: Any, targets: Any) -> Any:
        return self.functional.cross_entropy(self.matmul(x, b), targets, reduction="none")
