from functools import partial
from itertools import product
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

    def feed_loop(self, prompt: list[int], steps: int) -> list[int]:
        session = self.model.session(prompt)
        logits = session.logits
        for _ in range(steps):
            logits = session.feed(logits.argmax())
        return list(session.ids[len(prompt) :])

    def search_beams(self, prompt: list[int], steps: int, width: int) -> list[int]:
        return self.model.generate_ids([prompt], steps, num_beams=width, min_new_tokens=steps)[0]

    def patch_each_head(self, ids: list[int], donor_ids: list[int]) -> np.ndarray:
        """The last position's first logit, with each head's output in turn taken from the donor."""
        config, results = self.model.config, []
        donor = self.model.activations(donor_ids, [f"blocks.{n}.z" for n in range(config.n_layers)])
        for site, head in product(donor, range(config.n_heads)):
            hook = partial(_with_head, donor[site], head)
            results.append(self.model.with_hooks({site: hook}).session(ids).logits[0])
        return np.array(results)


def _with_head(donor: np.ndarray, head: int, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    x[:, head] = donor[:, head]
    return x
