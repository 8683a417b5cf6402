"""Cuts ids into the inputs and targets of next-token training."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from gptkern._base import checks


def windows(
    ids: ArrayLike, context_length: int, stride: int = 1
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Cuts a row of ids into training pairs: inputs, and targets shifted by one.

    Both are (n, context_length). Windows start `stride` apart, and one that lacks its last target
    is dropped. The arrays are read-only views of one copy of `ids`, so overlap costs no memory.
    """
    row = checks.token_ids("ids", ids, 2**31).astype(np.int64)
    context_length = checks.integer("context_length", context_length, 1, 2**31 - 1)
    stride = checks.integer("stride", stride, 1)
    if row.ndim != 1:
        raise ValueError(f"ids must be one row of token ids, not of shape {row.shape}")
    if len(row) > context_length:
        spans = sliding_window_view(row, context_length + 1)[::stride]
    else:
        spans = np.empty((0, context_length + 1), np.int64)
    return spans[:, :-1], spans[:, 1:]
