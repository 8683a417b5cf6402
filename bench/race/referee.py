"""Checks the tokens and scores of every timed run, so that no wrong answer gets a speed."""

import math
from collections.abc import Callable

import numpy as np

from bench.jobs import Job, Results
from bench.runtimes import Runtime, TokenRows
from bench.worker import Worker

# Its own distance from the float64 oracle is measured in every race, and the oracle is too slow.
REFEREE = "gptkern:float32"


def allowed_error(kl: float) -> float:
    """In nats. Logits that give this KL are off by about sqrt(2 KL), and rare tokens' by more."""
    return 1e-3 + 5 * math.sqrt(max(kl, 0))


def _shortfall(runtime: Runtime, prompt: list[int], reply: list[int]) -> np.ndarray:
    """How much less likely each token is than the likeliest one, after the reply's own past.

    Comparing whole replies would not do: one near tie sends two right runtimes different ways.
    """
    logits = runtime.logits(prompt + reply[:-1])[len(prompt) - 1 :]
    return logits.max(-1) - logits[np.arange(len(reply)), reply]


def _scores(runtime: Runtime, rows: TokenRows) -> np.ndarray:
    return np.concatenate(runtime.score(rows))


class Referee:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._answers: dict[str, np.ndarray] = {}  # most replies come up again and again

    def error(self, job: Job, results: Results) -> float:
        """The mean error in a token's log-probability, in nats."""
        if job.kind == "score":
            errors = np.abs(np.concatenate(results) - self._ask(_scores, job.rows))
        else:
            pairs = zip(job.rows, results, strict=True)
            errors = np.concatenate([self._ask(_shortfall, *pair) for pair in pairs])
        return float(errors.mean())

    def _ask(self, question: Callable[..., np.ndarray], *arguments: object) -> np.ndarray:
        key = repr(arguments)
        if key not in self._answers:
            self._answers[key] = self._worker.call(question, *arguments)
        return self._answers[key]
