"""Generation and scoring for runtimes that offer only a forward pass."""

from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bench.runtimes import Runtime, TokenRows, batches

BATCH_TOKENS = 384


def _log_sum_exp(logits: np.ndarray) -> list[float]:
    """A row at a time, which stays in cache."""
    scratch, totals = np.empty(logits.shape[1], np.float32), []
    for row in logits:
        top = row.max()
        np.exp(np.subtract(row, top, out=scratch), out=scratch)
        totals.append(top + np.log(scratch.sum()))
    return totals


class Stepping(Runtime):
    def __init__(self, threads: int) -> None:
        self.threads, self._pool = threads, ThreadPoolExecutor(threads)

    @abstractmethod
    def reset(self, rows: int, positions: int, scoring: bool) -> None:
        """Empties the cache, and makes room for this many rows of this many positions."""

    @abstractmethod
    def forward(self, ids: np.ndarray, past: int, every_row: bool) -> np.ndarray:
        """Logits (rows, tokens or 1, vocabulary), which the next call may overwrite."""

    def generate(self, rows: TokenRows, new_tokens: int) -> TokenRows:
        ids, past, picked = np.array(rows), 0, []
        self.reset(len(rows), ids.shape[1] + new_tokens - 1, scoring=False)
        for _ in range(new_tokens):
            picked.append(self.forward(ids, past, False).argmax(-1))
            ids, past = picked[-1], past + ids.shape[1]
        return np.hstack(picked).tolist()

    def score(self, rows: TokenRows) -> list[np.ndarray]:
        scores = {}
        for indices, padded in batches(rows, BATCH_TOKENS):
            fed, targets = padded[:, :-1], padded[:, 1:]
            self.reset(*fed.shape, scoring=True)
            logits = self.forward(fed, 0, True).reshape(fed.size, -1)
            logprobs = self.logprobs(logits, targets.ravel()).reshape(fed.shape)
            scores.update(zip(indices, logprobs, strict=True))
        return [scores[index][: len(row) - 1] for index, row in enumerate(rows)]

    def logits(self, ids: list[int]) -> np.ndarray:
        self.reset(1, len(ids), scoring=True)
        return self.forward(np.array([ids]), 0, True)[0].copy()

    def logprobs(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        totals = self._pool.map(_log_sum_exp, np.array_split(logits, self.threads))
        return logits[np.arange(len(logits)), targets] - np.concatenate(list(totals))
