from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
import transformers

from bench.runtimes import Runtime, TokenRows, batches
from bench.timing import fastest_call

BATCH_TOKENS = 384
_packed: WeakKeyDictionary[torch.nn.Module, torch.Tensor] = WeakKeyDictionary()


def _linear(module: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    if torch.is_grad_enabled() or module not in _packed:
        return type(module).forward(module, x)
    return torch.ops.mkldnn._linear_pointwise(x, _packed[module], module.bias, "none", [], "")


@torch.no_grad()
def tune(model: Any) -> Any:
    """Fuses GELU, and has oneDNN pack the matrices if that is faster than the BLAS.

    torch.compile does both for frozen weights. On AMD's cores, it more than doubles the speed.
    """
    trial = partial(model, torch.arange(16)[None], use_cache=False)
    for block in model.transformer.h if model.config.activation_function == "gelu_new" else []:
        block.mlp.act = torch.nn.GELU("tanh")
    if torch.backends.mkldnn.is_available():
        plain = fastest_call(trial, 0.02)
        kinds = transformers.Conv1D, torch.nn.Linear
        for module in (layers := [m for m in model.modules() if isinstance(m, kinds)]):
            weight = module.weight.T if isinstance(module, transformers.Conv1D) else module.weight
            _packed[module] = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 64)
            module.forward = partial(_linear, module)
        for module in layers if fastest_call(trial, 0.02) > plain else []:
            del _packed[module], module.forward
    return model


class Transformers(Runtime):
    def __init__(self, source: str, dtype: str, threads: int) -> None:
        torch.set_num_threads(threads)
        transformers.logging.set_verbosity_error()
        dtype, _, tuned = dtype.partition("-")  # as in "float32-tuned"
        self.model = transformers.GPT2LMHeadModel.from_pretrained(
            source, dtype=getattr(torch, dtype), attn_implementation="sdpa"
        ).eval()
        self.model.generation_config.eos_token_id = None
        if tuned:
            tune(self.model)

    @torch.inference_mode()
    def generate(self, rows: TokenRows, new_tokens: int, **options: Any) -> TokenRows:
        ids = torch.tensor(rows)
        continued = self.model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=new_tokens,
            **{"do_sample": False} | options,
        )
        return continued[:, ids.shape[1] :].tolist()

    @torch.inference_mode()
    def score(self, rows: TokenRows) -> list[np.ndarray]:
        scores = {}
        for indices, padded in batches(rows, BATCH_TOKENS):
            # Causal attention never looks at the padding, so no mask is needed.
            ids = torch.from_numpy(padded)
            logits = self.model(ids[:, :-1], use_cache=False).logits.flatten(0, 1)
            # A few rows at a time stay in cache; all at once would write the logits out again.
            pieces = zip(logits.split(16), ids[:, 1:].flatten().split(16), strict=True)
            losses = [
                torch.nn.functional.cross_entropy(piece.float(), targets, reduction="none")
                for piece, targets in pieces
            ]
            scores.update(zip(indices, -torch.cat(losses).view(len(ids), -1).numpy(), strict=True))
        return [scores[index][: len(row) - 1] for index, row in enumerate(rows)]

    @torch.inference_mode()
    def logits(self, ids: list[int]) -> np.ndarray:
        return self.model(torch.tensor([ids]), use_cache=False).logits[0].float().numpy()
