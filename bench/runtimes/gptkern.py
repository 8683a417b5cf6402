from typing import Any

import numpy as np

from bench.runtimes import Rows
from gptkern import GPT2


class Gptkern:
    def __init__(self, source: str, dtype: str, threads: int) -> None:
        self.model = GPT2.from_pretrained(source, dtype=dtype, threads=threads)

    def generate(self, rows: Rows, new_tokens: int, **options: Any) -> Rows:
        return self.model.generate_ids(rows, new_tokens, stop_at_eos=False, **options)

    def score(self, rows: Rows) -> list[np.ndarray]:
        return [score.logprobs for score in self.model.score_ids(rows)]

    def logits(self, ids: list[int]) -> np.ndarray:
        return self.model(ids)
