"""Dropout with the engine's own draws, so that the two can be compared value by value.

A draw is a hash of where its value stands, so nothing is stored for the backward pass.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from gptkern._base import checks
from gptkern.reference._kernels import Array, float64


def dropout(x: ArrayLike, rate: float, *, seed: int = 0) -> Array:
    """Zeroes about `rate` of the values, and scales the rest so that the mean stays.

    With the same seed it is its own backward kernel.
    """
    x, rate = float64(x), checks.fraction("dropout: rate", rate)
    places = [(row,) for row in range(math.prod(x.shape[:-1]))]
    scales = factors(rate, checks.seed("dropout: seed", seed), places, x.shape[-1]).reshape(x.shape)
    return np.where(scales, x * scales, 0)


def factors(rate: float, seed: int, places: Sequence[Sequence[int]], columns: int) -> Array:
    """A row for each place: 0 where a value is dropped, and 1 / (1 - rate) where it is kept."""
    keys = np.array([reduce(_mix, place, _scramble(seed)) % 2**32 for place in places], np.uint32)
    bits = keys[:, None] + np.arange(columns, dtype=np.uint32) * np.uint32(0x9E3779B9)
    bits = (bits ^ bits >> 16) * np.uint32(0x7FEB352D)
    bits = (bits ^ bits >> 15) * np.uint32(0x846CA68B)
    kept = (bits ^ bits >> 16) >> 8 >= math.floor(rate * 2**24)
    return float64(kept) / (1 - rate)


def _mix(key: int, count: int) -> int:
    return _scramble((key + (count + 1) * 0x9E3779B97F4A7C15) % 2**64)


def _scramble(x: int) -> int:
    """SplitMix64's finaliser."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31
