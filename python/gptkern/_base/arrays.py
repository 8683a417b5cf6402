"""Turns callers' arrays and tensors into those that the engine takes."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import checks

Floats: TypeAlias = NDArray[np.float32]
Ids: TypeAlias = NDArray[np.int32]
Shape: TypeAlias = tuple[int, ...]


def from_dlpack(name: str, value: Any) -> Any:
    """Another library's tensor as an array over the same memory. Any other value is left as it is.

    NumPy has no bfloat16, so a torch tensor of that type is copied.
    """
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return value
    try:
        # torch's own way is faster, and stays writeable in the NumPy whose from_dlpack is not.
        if hasattr(value, "resolve_neg"):
            if value.requires_grad or value.is_neg():
                value = value.detach().resolve_neg()
            return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        if hasattr(value, "__array__") and not hasattr(value, "resolve_neg"):
            return value  # it may still convert itself, as JAX's bfloat16 does
        raise TypeError(f"{name} must be a dense tensor in the CPU's memory: {error}") from None


def real(name: str, value: ArrayLike, axes: int = 0) -> NDArray[Any]:
    """An array of real numbers with at least `axes` axes, not yet copied or converted."""
    value = from_dlpack(name, value)
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be rectangular, not {checks.describe(value)}") from None
    if array.dtype.kind != "f" and not np.can_cast(array.dtype, np.float32, "same_kind"):
        found = array.dtype if isinstance(value, np.ndarray) else checks.describe(value)
        raise TypeError(f"{name} must be an array of real numbers, not {found}")
    if array.ndim < axes:
        raise ValueError(f"{name} has shape {array.shape}; it should have {axes} or more axes")
    return array


def floats(name: str, value: ArrayLike, axes: int = 0) -> Floats:
    """The same as an aligned, contiguous float32 array: a copy only where it is not one already."""
    array = np.asarray(real(name, value, axes), np.float32, order="C")
    return array if array.flags.aligned else array.copy()


def rows(array: NDArray[Any]) -> NDArray[Any]:
    """(..., columns) as (rows, columns). reshape(-1, 0) would fail."""
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
