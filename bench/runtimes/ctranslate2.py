import json
from pathlib import Path

import ctranslate2
import numpy as np

from bench.runtimes import Runtime, TokenRows

BATCH_TOKENS = 384


class Ctranslate2(Runtime):
    def __init__(self, folder: Path, dtype: str, threads: int) -> None:
        self._generator = ctranslate2.Generator(
            str(folder), compute_type=dtype, intra_threads=threads
        )
        self._names = json.loads((folder / "vocabulary.json").read_bytes())

    def _named(self, rows: TokenRows) -> list[list[str]]:
        return [[self._names[token] for token in row] for row in rows]

    def generate(self, rows: TokenRows, new_tokens: int) -> TokenRows:
        # Leaving the prompt out of the result also has it read in one pass.
        results = self._generator.generate_batch(
            self._named(rows), max_length=new_tokens, end_token=[], include_prompt_in_result=False
        )
        return [result.sequences_ids[0] for result in results]

    def score(self, rows: TokenRows) -> list[np.ndarray]:
        results = self._generator.score_batch(
            self._named(rows), max_batch_size=BATCH_TOKENS, batch_type="tokens"
        )
        return [np.array(result.log_probs) for result in results]

    def logits(self, ids: list[int]) -> np.ndarray:
        return np.array(self._generator.forward_batch([ids]))[0]
