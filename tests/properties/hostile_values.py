"""Values that no argument expects, and near misses of those that it does."""

import fractions
import math

import numpy as np

HUGE = 2**40  # elements that take no memory, in an array with another axis of 0


class Unprintable:
    def __repr__(self):
        raise ValueError("no repr")


def nested(depth):
    value = [1]
    for _ in range(depth):
        value = [value]
    return value


def anything():
    circle = []
    circle.append(circle)
    return [
        *(None, True, object(), Unprintable(), len, int, ..., slice(2), 1j, fractions.Fraction(1)),
        *(0, 1, -1, 1025, 2**31 - 1, 2**31, 2**32 + 5, 2**63 - 1, 2**63, -(2**63), 10**5000),
        *(0.5, -0.0, 5e-324, 3e38, 1e300, math.inf, -math.inf, math.nan),
        *(np.uint64(2**64 - 1), np.int8(-1), np.float16(2), np.str_("a"), np.datetime64(1, "s")),
        *("", " ", "a", "\0", "\ud800", "\U0001f600", "cuda", "int8", "x" * 5000, b"a", b"\xff"),
        *([], (), {}, set(), [[]], [None], [""], [["a"]], [("a",)], [("", "")], [[1], [1, 2]]),
        *([-1], [[2**64]], [[1.0]], {"a": 1}, {1: 2}, {"wte.weight": None}, range(3), iter([1])),
        *(nested(70), nested(5000), circle, bytearray(8), memoryview(b"abcd")),
        *(np.array(1), np.array(None), np.array(["a"]), np.zeros(2, "i4,f4"), np.ones(2, complex)),
        *(np.ma.masked_all(3), np.ones((1,) * 32), np.empty((0, 3)), np.empty((3, 0), int)),
        *(np.empty(shape, np.float32) for shape in [(0, HUGE), (HUGE, 0), (0, HUGE, 4)]),
        *(np.empty(shape, np.int32) for shape in [(0, HUGE), (1, HUGE, 0)]),
    ]


def near(value):
    """What passes a check of the type, to reach the checks behind it."""
    if isinstance(value, dict):
        name = next(iter(value))
        return [value | {name: wrong} for wrong in (*anything(), *near(value[name]))]
    if not isinstance(value, np.ndarray):
        return []
    shifted = np.zeros(value.nbytes + 1, np.uint8)[1:].view(value.dtype).reshape(value.shape)
    if value.dtype.kind == "f":
        fillings = [math.nan, math.inf, -math.inf, 3e38, 1e-45]
    elif value.dtype.kind == "b":
        fillings = [False, True]
    else:
        fillings = [0, 1, np.iinfo(value.dtype).min, np.iinfo(value.dtype).max]
    return [
        *(value[:0], value[1:], value[None], value[0, ...], value.T, value[::-1], shifted),
        *(value[..., :0].copy(), value[..., 1:].copy(), np.concatenate([value, value])),
        *(np.broadcast_to(value, value.shape), value.astype(value.dtype.newbyteorder())),
        *(np.full_like(value, filling) for filling in fillings),
    ]
