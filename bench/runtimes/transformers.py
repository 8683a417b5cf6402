from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from bench.runtimes import Runtime, TokenRows, batches

BATCH_TOKENS = 384


class Transformers(Runtime):
    def __init__(self, source: str, dtype: str, threads: int) -> None:
        torch.set_num_threads(threads)
        transformers.logging.set_verbosity_error()
        self.model = transformers.GPT2LMHeadModel.from_pretrained(
            source, dtype=getattr(torch, dtype), attn_implementation="sdpa"
        ).eval()
        self.model.generation_config.eos_token_id = None

    @torch.inference_mode()
    def generate(self, rows: TokenRows, new_tokens: int, **options: Any) -> TokenRows:
        ids = torch.tensor(rows)
        continued = self.model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=new_tokens,
            do_sample=False,
            **options,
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

    @torch.inference_mode()
    def feed_loop(self, prompt: list[int], steps: int) -> list[int]:
        output, new = self.model(torch.tensor([prompt]), logits_to_keep=1), []
        for _ in range(steps):
            new.append(int(output.logits[0, -1].argmax()))
            output = self.model(torch.tensor([new[-1:]]), past_key_values=output.past_key_values)
        return new

    def search_beams(self, prompt: list[int], steps: int, width: int) -> list[int]:
        return self.generate([prompt], steps, num_beams=width)[0]

    @torch.inference_mode()
    def patch_each_head(self, ids: list[int], donor_ids: list[int]) -> np.ndarray:
        def last_logits(row: list[int]) -> torch.Tensor:
            return self.model(torch.tensor([row]), use_cache=False, logits_to_keep=1).logits[0, -1]

        projections = [block.attn.c_proj for block in self.model.transformer.h]
        donors, results = [], []
        with ExitStack() as hooks:
            for module in projections:
                hooks.enter_context(
                    module.register_forward_pre_hook(lambda _, x: donors.append(x[0]))
                )
            last_logits(donor_ids)
        width = self.model.config.n_embd // self.model.config.n_head
        for module, donor in zip(projections, donors, strict=True):
            for first in range(0, self.model.config.n_embd, width):
                with module.register_forward_pre_hook(
                    partial(_patch, donor, slice(first, first + width))
                ):
                    results.append(float(last_logits(ids)[0]))
        return np.array(results)


def _patch(donor: torch.Tensor, columns: slice, _: object, inputs: tuple[torch.Tensor]) -> None:
    inputs[0][..., columns] = donor[..., columns]
