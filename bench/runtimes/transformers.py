import numpy as np
import torch
import transformers

from bench.runtimes import Rows, batches

BATCH_TOKENS = 384


class Transformers:
    def __init__(self, source: str, dtype: str, threads: int) -> None:
        torch.set_num_threads(threads)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.model = transformers.GPT2LMHeadModel.from_pretrained(
            source, dtype=getattr(torch, dtype), attn_implementation="sdpa"
        ).eval()
        self.model.generation_config.eos_token_id = None

    @torch.inference_mode()
    def generate(self, rows: Rows, new_tokens: int, use_cache: bool = True) -> Rows:
        ids = torch.tensor(rows)
        continued = self.model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=new_tokens,
            do_sample=False,
            use_cache=use_cache,
        )
        return continued[:, ids.shape[1] :].tolist()

    @torch.inference_mode()
    def score(self, rows: Rows) -> list[np.ndarray]:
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
