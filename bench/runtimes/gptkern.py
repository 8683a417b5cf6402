from typing import Any

import numpy as np

from bench.runtimes import Runtime, TokenRows
from gptkern import GPT2


class Gptkern(Runtime):
    def __init__(self, source: str, dtype: str, threads: int) -> None:
        self.model = GPT2.from_pretrained(source, dtype=dtype, threads=threads)

    def generate(self, rows: TokenRows, new_tokens: int, **options: Any) -> TokenRows:
        return self.model.generate_ids(rows, new_tokens, stop_at_eos=False, **options)

    def read(self, prompt: list[int]) -> int:
        """Through a session: asked for one token, `generate` would keep no cache."""
        return int(self.model.session().feed(prompt).argmax())

    def score(self, rows: TokenRows) -> list[np.ndarray]:
        return [score.logprobs for score in self.model.score_ids(rows)]

    def logits(self, ids: list[int]) -> np.ndarray:
        return self.model(ids)
