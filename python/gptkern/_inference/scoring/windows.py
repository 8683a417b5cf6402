"""Scores rows of ids of any length, in windows that fit the context."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._inference.network import Network
from gptkern._inference.rows import end_to_end


class RowScores(NamedTuple):
    """The engine's results for the scored ids of a row, in nats."""

    logprobs: NDArray[np.float32]
    ranks: NDArray[np.int32]
    entropy: NDArray[np.float32]
    marked: NDArray[np.float32]


def plan_windows(n_ids: int, context_length: int, stride: int) -> NDArray[np.int64]:
    """The engine's (start, length, scored) for each window of a row.

    Every id but the first is scored once, by the first window that predicts it.
    """
    n_fed = n_ids - 1
    if n_fed < 1:
        return np.empty((0, 3), np.int64)
    starts = np.arange(0, max(n_fed - context_length, 0) + stride, stride, dtype=np.int64)
    ends = np.minimum(starts + context_length, n_fed)
    return np.stack([starts, ends - starts, np.diff(ends, prepend=0)], axis=1)


def score_rows(
    network: Network,
    rows: Sequence[NDArray[np.int32]],
    stride: int | None,
    marked: NDArray[np.bool_] | None = None,
) -> list[RowScores]:
    """Scores every id of each row but its first."""
    context_length = network.config.context_length
    stride = checks.stride(stride, context_length)
    plans = [plan_windows(len(row), context_length, stride) for row in rows]
    return score_windows(network, rows, plans, marked)


def score_windows(
    network: Network,
    rows: Sequence[NDArray[np.int32]],
    plans: Sequence[NDArray[np.int64]],
    marked: NDArray[np.bool_] | None = None,
    texts: Sequence[int] | None = None,
) -> list[RowScores]:
    """Scores checked rows in one call to the engine. A row's plan counts from its own first id.

    `texts` is what hooks are told of each row, if not its index.
    """
    network.require_language_head("score")
    ids, lengths = end_to_end(rows)
    windows = np.concatenate([np.empty((0, 3), np.int64), *plans])
    n_windows = np.array([len(plan) for plan in plans], np.int64)
    windows[:, 0] += np.repeat(np.cumsum(lengths) - lengths, n_windows)
    if network.tells_rows:
        owners = np.repeat(np.arange(len(rows)) if texts is None else texts, n_windows)
        network = network.with_hooks((), owners.tolist())
    logprobs, ranks, entropy, mass = network.engine.score(ids, windows, marked)
    ends = np.cumsum(np.append(0, windows[:, 2]))[np.cumsum(n_windows)].tolist()
    spans = map(slice, [0, *ends], ends)
    return [RowScores(logprobs[span], ranks[span], entropy[span], mass[span]) for span in spans]
