"""Scores rows that begin like their neighbours, without running those beginnings again."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gptkern._loaded import LoadedModel
from gptkern._scoring.score import RowScores, score_rows


def score_similar_rows(
    model: LoadedModel, rows: Sequence[NDArray[np.int32]], marked: NDArray[np.bool_]
) -> list[RowScores]:
    """What `score_rows` gives. The engine shares the ids that are left as context."""
    length = model.config.context_length
    skips = [0, *(_scores_in_common(*pair, length) for pair in pairwise(rows))]
    scores = score_rows(model, rows, None, marked, skips)
    for index, skip in enumerate(skips):
        if skip:
            fields = zip(scores[index - 1], scores[index], strict=True)
            scores[index] = RowScores._make(np.concatenate([a[:skip], b]) for a, b in fields)
    return scores


def _scores_in_common(a: NDArray[np.int32], b: NDArray[np.int32], context_length: int) -> int:
    # The first window of b must keep a score of its own.
    limit = min(len(a), len(b) - 1, context_length)
    n_ids = int(np.logical_and.accumulate(a[:limit] == b[:limit]).sum())
    return max(n_ids - 1, 0)
