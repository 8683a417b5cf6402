"""A loaded model's gradients, and replacing one of its matrices."""

from functools import partial
from typing import Any

import numpy as np

from bench.wide import MEGABYTES, Call, Case, rows
from gptkern import GPT2

MATRIX = "h.0.mlp.c_fc.weight"
# In GPT-2 124M, the matrix has 9.4 MB, and a huge page may begin at its end.
MATRIX_MEGABYTES = 11.6


def _in_pytorch(model: Any, ids: list[int], right: int, wrong: int) -> np.ndarray:
    """Only the last position reaches the head, and no weight gets a gradient."""
    import torch

    heads = []

    def keep(_: Any, inputs: tuple[torch.Tensor]) -> None:
        heads.append(inputs[0].requires_grad_())

    handles = [block.attn.c_proj.register_forward_pre_hook(keep) for block in model.transformer.h]
    with torch.inference_mode(False), torch.enable_grad():
        logits = model(torch.tensor([ids]), logits_to_keep=1, use_cache=False).logits[0, -1]
        slopes = torch.autograd.grad(logits[right] - logits[wrong], heads)
    for handle in handles:
        handle.remove()
    return torch.cat(slopes).numpy()


@rows("gradients at all heads, {} tokens", 32, against="transformers", lead=2)
def at_all_heads(case: Case, tokens: int) -> Call:
    ids, model = case.ids(tokens), case.model
    if not case.ours:
        frozen = type(model).from_pretrained(case.source, attn_implementation="sdpa")
        return partial(_in_pytorch, frozen.requires_grad_(False), ids, 1, 2)

    def call() -> np.ndarray:
        slopes = model.gradients(ids, "blocks.*.z", {1: 1, 2: -1})
        return np.stack([*slopes.values()]).reshape(len(slopes), len(ids), -1)

    return call


long_text = rows("gradients at all heads, {} tokens", 256, against="transformers")(
    at_all_heads.prepare
)


@rows("with_weights of one matrix", against="a load", lead=20)
def with_weights(case: Case, _: None) -> Call:
    if not case.ours:
        return partial(GPT2.from_pretrained, case.source, threads=case.threads)
    return partial(case.model.with_weights, case.model.weights(MATRIX))


memory = rows("with_weights of one matrix", against=MATRIX_MEGABYTES, measure=MEGABYTES)(
    with_weights.prepare
)
