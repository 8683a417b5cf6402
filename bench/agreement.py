"""How far one runtime's predictions are from another's."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Agreement:
    kl: float  # mean KL(exact || approximate) over positions, in nats
    same_top: float  # the share of positions with the same likeliest token


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def agreement(exact: np.ndarray, approximate: np.ndarray) -> Agreement:
    """Compares two arrays of logits, (positions, vocabulary), a row at a time in float64."""
    rows = zip(map(log_softmax, exact), map(log_softmax, approximate), strict=True)
    kl = np.mean([(np.exp(p) * (p - q)).sum() for p, q in rows])
    return Agreement(float(kl), float(np.mean(exact.argmax(-1) == approximate.argmax(-1))))


def surprisal_errors(exact: np.ndarray, approximate: np.ndarray, ids: list[int]) -> np.ndarray:
    """For each id but the first: how far apart, in bits, the two put its surprisal."""
    rows = zip(exact, approximate, ids[1:], strict=False)
    return np.abs([log_softmax(p)[id_] - log_softmax(q)[id_] for p, q, id_ in rows]) / np.log(2)
