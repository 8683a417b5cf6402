"""Turns the arrays that callers of `ops` have into those that the engine takes, and back."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import checks

Floats: TypeAlias = NDArray[np.float32]
Shape: TypeAlias = tuple[int, ...]


def real(name: str, value: ArrayLike, axes: int = 0) -> NDArray[Any]:
    """An array of real numbers with at least `axes` axes, not yet copied or converted."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be rectangular, not {checks.describe(value)}") from None
    if not np.can_cast(array.dtype, np.float32, "same_kind"):
        found = array.dtype if isinstance(value, np.ndarray) else checks.describe(value)
        raise TypeError(f"{name} must be an array of real numbers, not {found}")
    if array.ndim < axes:
        raise ValueError(f"{name} has shape {array.shape}; it should have {axes} or more axes")
    return array


def floats(name: str, value: ArrayLike, axes: int = 0) -> Floats:
    """The same as an aligned, contiguous float32 array: a copy only where it is not one already."""
    return np.require(real(name, value, axes), np.float32, ("C", "A"))


def rows(array: NDArray[Any]) -> NDArray[Any]:
    """(..., columns) as (rows, columns). reshape(-1, 0) would fail."""
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def heads(array: NDArray[Any]) -> NDArray[Any]:
    """(..., rows, columns) as (heads, rows, columns)."""
    return array.reshape(math.prod(array.shape[:-2]), *array.shape[-2:])


def distinct_masks(
    name: str, value: ArrayLike, scores: Shape
) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
    """A mask that broadcasts to (..., queries, keys), with whatever repeats stored only once.

    Returns (masks, queries or 1, keys), and which of those masks each head uses.
    """
    mask = real(name, value)
    if mask.dtype != np.bool_:
        raise TypeError(f"{name} must be boolean, True to attend, not {mask.dtype}")
    try:
        mask = np.broadcast_to(mask, scores)
    except ValueError:
        raise ValueError(
            f"{name} has shape {mask.shape}; it should broadcast to the scores' shape, {scores}"
        ) from None
    stored = mask[tuple(slice(None) if stride else slice(1) for stride in mask.strides[:-1])]
    numbers = np.arange(math.prod(stored.shape[:-2]), dtype=np.int64).reshape(stored.shape[:-2])
    return heads(np.ascontiguousarray(stored)), np.broadcast_to(numbers, scores[:-2]).flatten()


class Output:
    """Where a kernel writes: the caller's array when the engine can use it, or else a new one."""

    def __init__(
        self, name: str, out: Floats | None, shape: Shape, inputs: Iterable[NDArray[Any] | None]
    ) -> None:
        if out is not None:
            _check_out(name, out, shape)
        self._out = out
        if out is None or not out.flags.carray or _overlaps(out, inputs):
            self.buffer: Floats = np.empty(shape, np.float32)
        else:
            self.buffer = np.asarray(out)

    def result(self) -> Floats:
        if self._out is None:
            return self.buffer
        if not np.may_share_memory(self._out, self.buffer):
            self._out[...] = self.buffer
        return self._out


def _overlaps(out: Floats, inputs: Iterable[NDArray[Any] | None]) -> bool:
    return any(array is not None and np.may_share_memory(out, array) for array in inputs)


def _check_out(name: str, out: object, shape: Shape) -> None:
    if not isinstance(out, np.ndarray) or out.dtype != np.float32:
        found = out.dtype if isinstance(out, np.ndarray) else checks.describe(out)
        raise TypeError(f"{name} must be a float32 array, not {found}")
    if out.shape != shape:
        raise ValueError(f"{name} has shape {out.shape} but the result has shape {shape}")
    if not out.flags.writeable:
        raise ValueError(f"{name} is read-only; it must be writeable")
