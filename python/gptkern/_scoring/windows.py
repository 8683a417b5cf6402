"""Plans the windows in which a row of any length is scored."""

import numpy as np
from numpy.typing import NDArray

from gptkern import _checks


def check_stride(stride: int | None, context_length: int) -> int:
    if stride is None:
        return max(context_length // 2, 1)
    return _checks.integer("stride", stride, 1, context_length)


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
