"""The model's forward pass, and the backward pass that mirrors it."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern.config import Config
from gptkern.reference import _backward as backward
from gptkern.reference._dropout import factors
from gptkern.reference._kernels import (
    Array,
    attention_weights,
    cross_entropy,
    float64,
    gelu,
    layer_norm,
    matmul,
    mix,
)


class Forward:
    """Runs ids of shape (..., tokens). Layers are named as their weights are."""

    def __init__(self, config: Config, weights: Mapping[str, ArrayLike], lora_scale: float) -> None:
        self.config, self.weights, self.lora_scale = config, weights, lora_scale
        # A class head, or a head of its own, or else the token embedding again.
        self.head_name = next(n for n in ("score", "lm_head", "wte") if f"{n}.weight" in weights)
        self.gelu_form = "tanh" if config.activation == "gelu_tanh" else "none"
        # Is given each site's value and name, and returns the value to go on with.
        self.site: Callable[[Array, str], Array] = lambda x, _: x

    def stream(self, ids: NDArray[np.int32]) -> Array:
        """The residual stream after the last block: (..., tokens, emb_dim)."""
        tokens, positions = (np.asarray(self.weights[f"{t}.weight"]) for t in ("wte", "wpe"))
        x = self.drop(float64(tokens[ids]) + float64(positions[: ids.shape[-1]]), 0)
        for n in range(self.config.n_layers):
            x = self.site(x, f"blocks.{n}.resid_pre")
            qkv = self.linear(self.norm(x, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn")
            out = self.drop(self.linear(self.attend(qkv, n), f"h.{n}.attn.c_proj"), 3 * n + 2)
            x = self.site(x + self.site(out, f"blocks.{n}.attn_out"), f"blocks.{n}.resid_mid")
            hidden = self.linear(self.norm(x, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc")
            hidden = self.gelu(self.site(hidden, f"blocks.{n}.mlp_pre"), n)
            out = self.linear(self.site(hidden, f"blocks.{n}.mlp_post"), f"h.{n}.mlp.c_proj")
            out = self.site(self.drop(out, 3 * n + 3), f"blocks.{n}.mlp_out")
            x = self.site(x + out, f"blocks.{n}.resid_post")
        return x

    def head(self, x: Array) -> Array:
        return self.linear(self.site(self.norm(x, "ln_f"), "final_norm"), self.head_name)

    def linear(self, x: Array, name: str) -> Array:
        return matmul(self.keep(x, name), self.matrix(name), self.weights.get(f"{name}.bias"))

    def norm(self, x: Array, name: str) -> Array:
        scale, shift = self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias", 0.0)
        return layer_norm(self.keep(x, name), scale, shift, eps=self.config.eps)

    def gelu(self, x: Array, layer: int) -> Array:
        return gelu(self.keep(x, f"h.{layer}.gelu"), approximate=self.gelu_form)

    def attend(self, qkv: Array, layer: int) -> Array:
        def site(x: Array, kind: str) -> Array:  # there, tokens come before heads
            return self.site(x.swapaxes(-2, -3), f"blocks.{layer}.{kind}").swapaxes(-2, -3)

        q, k, v = map(site, map(self.split_heads, np.split(qkv, 3, axis=-1)), "qkv")
        self.keep(np.concatenate([*map(self.join_heads, (q, k, v))], axis=-1), f"h.{layer}.attn")
        weights = np.tril(site(attention_weights(q, k, True, None, self.scale(layer)), "pattern"))
        return self.join_heads(site(mix(self.drop(weights, 3 * layer + 1), v), "z"))

    def keep(self, x: Array, name: str) -> Array:
        """Only training keeps a layer's input."""
        return x

    def drop(self, x: Array, site: int) -> Array:
        """Only training has dropout."""
        return x

    def matrix(self, name: str) -> Array:
        """(in, out), with its adapter added."""
        matrix = float64(self.weights[f"{name}.weight"])
        if f"{name}.lora_A" in self.weights:
            a, b = (float64(self.weights[f"{name}.lora_{half}"]) for half in "AB")
            matrix = matrix + self.lora_scale * (b @ a).T
        return matrix.T if name == self.head_name else matrix

    def scale(self, layer: int) -> float:
        scale = 1 / math.sqrt(self.config.head_dim) if self.config.scale_attention else 1.0
        return scale / (layer + 1) if self.config.scale_attention_by_layer else scale

    def split_heads(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-1], self.config.n_heads, self.config.head_dim).swapaxes(-2, -3)

    def join_heads(self, x: Array) -> Array:
        return x.swapaxes(-2, -3).reshape(*x.shape[:-3], x.shape[-2], self.config.emb_dim)


class Backward(Forward):
    """Adds up the gradients of rows, each of which it runs forward and then back."""

    def __init__(self, model: Forward, dropout: float, seed: int, steps: int) -> None:
        super().__init__(model.config, model.weights, model.lora_scale)
        self.dropout, self.seed, self.steps, self.row = dropout, seed, steps, 0
        self.site = model.site
        self.inputs: dict[str, Array] = {}
        self.gradients: dict[str, Array] = {}  # by each weight that is given a sum to add to
        self.by_site: dict[str, Array] = {}  # of the latest row

    def add_row(self, ids: NDArray[np.int32], targets: NDArray[np.int32], n_targets: int) -> float:
        """Returns the row's share of the mean loss. Negative targets count for nothing."""
        x, counted = self.stream(ids), targets >= 0
        logits = self.head(x[counted])
        grad = np.zeros_like(x)
        grad_logits = backward.cross_entropy_slopes(logits, targets[counted]) / n_targets
        grad[counted] = self.head_back(grad_logits)
        grad = self.stream_back(grad)
        self.add("wte.weight", backward.embedding_backward(grad, ids, self.config.vocab_size))
        self.gradients["wpe.weight"][: len(ids)] += grad
        self.row += 1
        return float(cross_entropy(logits, targets[counted]).sum()) / n_targets

    def head_back(self, grad: Array) -> Array:
        return self.norm_back(self.at(self.linear_back(grad, self.head_name), "final_norm"), "ln_f")

    def stream_back(self, grad: Array) -> Array:
        """`stream`, from its last line to its first. A sum hands its gradient to both its terms."""
        for n in reversed(range(self.config.n_layers)):
            out = self.at(self.at(grad, f"blocks.{n}.resid_post"), f"blocks.{n}.mlp_out")
            hidden = self.linear_back(self.drop(out, 3 * n + 3), f"h.{n}.mlp.c_proj")
            hidden = self.gelu_back(self.at(hidden, f"blocks.{n}.mlp_post"), n)
            normed = self.linear_back(self.at(hidden, f"blocks.{n}.mlp_pre"), f"h.{n}.mlp.c_fc")
            grad = self.at(grad + self.norm_back(normed, f"h.{n}.ln_2"), f"blocks.{n}.resid_mid")
            out = self.drop(self.at(grad, f"blocks.{n}.attn_out"), 3 * n + 2)
            mixed = self.linear_back(out, f"h.{n}.attn.c_proj")
            normed = self.linear_back(self.attend_back(mixed, n), f"h.{n}.attn.c_attn")
            grad = self.at(grad + self.norm_back(normed, f"h.{n}.ln_1"), f"blocks.{n}.resid_pre")
        return self.drop(grad, 0)

    def at(self, grad: Array, site: str) -> Array:
        self.by_site[site] = grad
        return grad

    def linear_back(self, grad: Array, name: str) -> Array:
        grad_x, matrix, bias = backward.matmul_backward(grad, self.inputs[name], self.matrix(name))
        self.add(f"{name}.weight", matrix.T if name == self.head_name else matrix)
        self.add(f"{name}.bias", bias)
        if f"{name}.lora_A" in self.weights:
            a, b = (float64(self.weights[f"{name}.lora_{half}"]) for half in "AB")
            self.add(f"{name}.lora_A", self.lora_scale * (matrix @ b).T)
            self.add(f"{name}.lora_B", self.lora_scale * (a @ matrix).T)
        return grad_x

    def norm_back(self, grad: Array, name: str) -> Array:
        grad_x, scale, shift = backward.layer_norm_backward(
            grad, self.inputs[name], self.weights[f"{name}.weight"], eps=self.config.eps
        )
        self.add(f"{name}.weight", scale)
        self.add(f"{name}.bias", shift)
        return grad_x

    def gelu_back(self, grad: Array, layer: int) -> Array:
        x = self.inputs[f"h.{layer}.gelu"]
        return backward.gelu_backward(grad, x, approximate=self.gelu_form)

    def attend_back(self, grad: Array, layer: int) -> Array:
        q, k, v = map(self.split_heads, np.split(self.inputs[f"h.{layer}.attn"], 3, axis=-1))
        grad, scale, site = self.split_heads(grad), self.scale(layer), 3 * layer + 1
        weights = attention_weights(q, k, True, None, scale)
        grad_v = self.drop(weights, site).swapaxes(-1, -2) @ grad
        grad_weights = self.drop(grad @ v.swapaxes(-1, -2), site)
        grad_q, grad_k = backward.attention_weights_backward(grad_weights, weights, q, k, scale)
        by_kind = {"z": grad, "pattern": np.tril(grad_weights), "q": grad_q, "k": grad_k}
        for kind, part in (by_kind | {"v": grad_v}).items():
            self.at(part.swapaxes(-2, -3), f"blocks.{layer}.{kind}")
        return np.hstack([self.join_heads(part) for part in (grad_q, grad_k, grad_v)])

    def keep(self, x: Array, name: str) -> Array:
        self.inputs[name] = x
        return x

    def drop(self, x: Array, site: int) -> Array:
        """x is (tokens, width), or attention's (heads, tokens, tokens)."""
        indices = np.ndindex(x.shape[:-1])
        places = [(self.steps, self.row, site, token, *head) for *head, token in indices]
        return x * factors(self.dropout, self.seed, places, x.shape[-1]).reshape(x.shape)

    def add(self, name: str, grad: Array) -> None:
        if name in self.gradients:
            self.gradients[name] += grad
