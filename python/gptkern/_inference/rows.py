"""Rows of ids, as the engine takes them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def end_to_end(rows: Sequence[NDArray[np.int32]]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """A ragged batch: all the ids, and each row's length."""
    ids = np.concatenate([np.empty(0, np.int32), *rows])
    return ids, np.array([len(row) for row in rows], np.int64)
