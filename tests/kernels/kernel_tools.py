"""Inputs, guards and error bounds for the kernel tests.

Bounds come from the inputs' norms. A sum of n terms is allowed about sqrt(n) roundings of its
terms' total size: many times what it needs, and far less than one dropped term.
"""

import math

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

ROUNDING = 2.0**-24  # of float32
UNDERFLOW = 1e-37  # results near the smallest normal number may be flushed to zero
GUARD = 80  # values on each side of an array: more than the widest tile

quick = settings(max_examples=20, derandomize=True, deadline=None)
seeds = st.integers(0, 2**32 - 1)


def normal(*shape, seed):
    return fenced(np.random.default_rng(seed).standard_normal(shape))


def fenced(values):
    """A float32 copy with NaN on both sides, so that reading past an end spoils the result."""
    values = np.asarray(values)
    memory = np.full(values.size + 2 * GUARD, np.nan, np.float32)
    memory[GUARD:-GUARD] = values.ravel()
    return memory[GUARD:-GUARD].reshape(values.shape)


class Guarded:
    """An output that starts as NaN, and checks on leaving that its neighbours are untouched."""

    MARK = 12345.0

    def __init__(self, *shape):
        self.memory = np.full(math.prod(shape) + 2 * GUARD, self.MARK, np.float32)
        self.out = self.memory[GUARD:-GUARD].reshape(shape)
        self.out[...] = np.nan

    def __enter__(self):
        return self.out

    def __exit__(self, *_):
        assert (self.memory[:GUARD] == self.MARK).all(), "written before the output's start"
        assert (self.memory[-GUARD:] == self.MARK).all(), "written past the output's end"


def assert_within(actual, expected, bound):
    assert actual.dtype == np.float32
    assert actual.shape == expected.shape
    bound = np.broadcast_to(bound + UNDERFLOW, expected.shape)
    wrong = np.argwhere(~(np.abs(actual - expected) <= bound))  # NaN is wrong too
    if len(wrong):
        first = tuple(wrong[0].tolist())
        raise AssertionError(
            f"{len(wrong)} of {actual.size} values are wrong; at {first}, "
            f"{actual[first]:.9g} should be {expected[first]:.9g} +- {bound[first]:.2g}"
        )


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32), strict=True)


def sum_rounding(terms):
    """The error allowed to a float32 sum, as a share of its terms' total size."""
    return (8 + 2 * math.sqrt(terms)) * ROUNDING


def product_bound(a, b, dtype):
    """The error allowed to each value of a @ b."""
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    depth = len(b)
    bound = sum_rounding(depth) * (np.abs(a) @ np.abs(b))
    if dtype == "bfloat16":
        # Each factor is off by up to 2^-8 of itself, and the terms' errors are independent.
        bound += 5 * 2.0**-8 * np.sqrt(np.square(a) @ np.square(b))
    if dtype in ("int16", "int8"):
        # A step is 1/127 of a vector's largest value, which is a few times its root mean square.
        # In int16 it is 1/46,300 of the length of 64 values: as if that 127 were over 16,384.
        step = 1 / 127 if dtype == "int8" else 1 / 16384
        longest_column = np.linalg.norm(b, axis=0).max(initial=0)
        lengths = np.linalg.norm(a, axis=-1, keepdims=True) * longest_column
        bound += 8 * step * lengths / math.sqrt(max(depth, 16))
    return bound


def gelu_bound(x):
    return 8 * ROUNDING * np.abs(np.asarray(x, np.float64))
