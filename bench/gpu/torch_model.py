"""GPT-2 in PyTorch, written to be fast and to be captured: no step returns to the host."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from bench.gpu.setting import Weights
from bench.gpu.torch_timing import TORCH_DEVICE, padded

Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


def causal(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


class TorchGPT2:
    def __init__(self, weights: Weights, dtype: str) -> None:
        self.config = weights.config
        self.tensors = {
            name: torch.from_numpy(tensor).to(TORCH_DEVICE, getattr(torch, dtype))
            for name, tensor in weights.tensors.items()
        }
        head = self.tensors.get("lm_head.weight", self.tensors["wte.weight"])
        extra = padded(len(head)) - len(head)
        self.head = functional.pad(head, (0, 0, 0, extra))
        self.head_bias = functional.pad(head.new_zeros(len(head)), (0, extra), value=-1e9)

    def _norm(self, x: Tensor, name: str) -> Tensor:
        scale, shift = self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias")
        return functional.layer_norm(x, scale.shape, scale, shift, self.config.eps)

    def _linear(self, x: Tensor, name: str) -> Tensor:
        weight, bias = self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias")
        return functional.linear(x, weight.T, bias)

    def blocks(self, ids: Tensor, positions: Tensor, attend: Attend = causal) -> Tensor:
        x = functional.embedding(ids, self.tensors["wte.weight"])
        x = x + functional.embedding(positions, self.tensors["wpe.weight"])
        for layer in range(self.config.n_layers):
            qkv = self._linear(self._norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn")
            q, k, v = qkv.unflatten(-1, (3, self.config.n_heads, -1)).permute(2, 0, 3, 1, 4)
            mixed = attend(layer, q, k, v).transpose(1, 2).flatten(2)
            x = x + self._linear(mixed, f"h.{layer}.attn.c_proj")
            hidden = self._linear(self._norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
            hidden = functional.gelu(hidden, approximate="tanh")
            x = x + self._linear(hidden, f"h.{layer}.mlp.c_proj")
        return x

    def logits(self, x: Tensor) -> Tensor:
        return functional.linear(self._norm(x, "ln_f"), self.head, self.head_bias)


class Scorer:
    def __init__(self, model: TorchGPT2, rows: list[list[int]]) -> None:
        self.model, self.ids = model, torch.tensor(rows, device=TORCH_DEVICE)
        self.positions = torch.arange(len(rows[0]) - 1, device=TORCH_DEVICE)
        self.losses = torch.zeros_like(self.ids[:, 1:], dtype=torch.float32)

    def run(self) -> None:
        # Eight rows at a time keep the logits within a small card's memory.
        for ids, losses in zip(self.ids.split(8), self.losses.split(8), strict=True):
            logits = self.model.logits(self.model.blocks(ids[:, :-1], self.positions)).flatten(0, 1)
            found = functional.cross_entropy(logits, ids[:, 1:].flatten(), reduction="none")
            losses.copy_(found.view_as(losses))


class Decoder:
    """Greedy decoding into `ids`, with a cache that is just long enough."""

    def __init__(self, model: TorchGPT2, prompts: list[list[int]], new_tokens: int) -> None:
        config, self.model, self.known = model.config, model, len(prompts[0])
        self.ids = functional.pad(torch.tensor(prompts, device=TORCH_DEVICE), (0, new_tokens))
        length = self.known + new_tokens
        self.positions = torch.arange(length, device=TORCH_DEVICE)
        self.position = self.positions[:1].clone()  # of the newest token
        shape = len(prompts), config.n_heads, length, config.emb_dim // config.n_heads
        self.keys, self.values = model.head.new_zeros(2, config.n_layers, *shape)

    def read_prompts(self) -> None:
        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            self.keys[layer, :, :, : self.known] = k
            self.values[layer, :, :, : self.known] = v
            return causal(layer, q, k, v)

        self.position.fill_(self.known - 1)
        self._pick(
            self.model.blocks(self.ids[:, : self.known], self.positions[: self.known], attend)
        )

    def step(self) -> None:
        mask = torch.where(self.positions <= self.position, 0, -torch.inf).to(self.keys.dtype)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys = self.keys[layer].index_copy_(2, self.position, k)
            values = self.values[layer].index_copy_(2, self.position, v)
            return functional.scaled_dot_product_attention(q, keys, values, mask.view(1, 1, 1, -1))

        self._pick(
            self.model.blocks(self.ids.index_select(1, self.position), self.position, attend)
        )

    def _pick(self, x: Tensor) -> None:
        self.position += 1
        self.ids.index_copy_(1, self.position, self.model.logits(x[:, -1:]).argmax(-1))
