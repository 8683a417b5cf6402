import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_tools import (
    ROUNDING,
    Guarded,
    assert_same_bits,
    assert_within,
    normal,
    product_bound,
    quick,
    seeds,
    sum_rounding,
)

from gptkern import ops, reference


def check(x, b, targets, *, dtype, device, threads=None):
    packed = ops.pack(b, dtype=dtype, device=device)
    with Guarded(*x.shape[:-1]) as out:
        ops.linear_cross_entropy(x, packed, targets, out=out, threads=threads)
    # An error in the logits counts twice: in the target's, and in the logarithm of the total.
    bound = 2 * product_bound(x, b, dtype).max(axis=-1) + 2 * sum_rounding(b.shape[1])
    bound += 8 * ROUNDING * np.abs(reference.matmul(x, b)).max(axis=-1)
    assert_within(out, reference.linear_cross_entropy(x, b, targets), bound)


def problem(rows, depth, columns, seed=0):
    x, b = normal(rows, depth, seed=seed), normal(depth, columns, seed=seed + 1)
    b *= 2 / np.sqrt(depth + 1)
    targets = np.random.default_rng(seed).integers(columns, size=rows)
    targets[:1], targets[-1:] = 0, columns - 1
    return x, b, targets


@pytest.mark.parametrize(
    "shape",
    [
        (0, 5, 3),
        (3, 0, 7),
        (1, 1, 1),
        (2, 65, 63),
        (13, 63, 65),
        (65, 7, 33),
        (3, 9, 2100),
        (4, 1031, 17),
        pytest.param((1, 65, 50257), marks=pytest.mark.large),
        pytest.param((70, 64, 50257), marks=pytest.mark.large),
        pytest.param((1100, 768, 300), marks=pytest.mark.large),
    ],
    ids=str,
)
def test_loss_matches_the_oracle(shape, dtype, device):
    check(*problem(*shape), dtype=dtype, device=device)


@quick
@given(st.integers(0, 30), st.integers(0, 80), st.integers(1, 200), st.integers(1, 5), seeds)
def test_any_loss_matches_the_oracle(dtype, device, rows, depth, columns, threads, seed):
    check(*problem(rows, depth, columns, seed), dtype=dtype, device=device, threads=threads)


@pytest.mark.parametrize("offset", [-1e4, -100, 1e4])
def test_logits_far_from_zero_neither_overflow_nor_see_the_padding(offset, dtype, device):
    x, b, targets = problem(5, 8, 37)
    x[:, 0], b[0] = 1, offset
    check(x, b, targets, dtype=dtype, device=device)


def test_the_lowest_logits_still_outrank_the_padding(device):
    packed = ops.pack([[-3e38, -2e38]], device=device)
    assert ops.linear_cross_entropy([[1.0]], packed, [1]) == [0]


@pytest.mark.parametrize("direction", [1, -1])
def test_logits_that_keep_rising_or_falling(direction, device):
    b = direction * np.arange(2100, dtype=np.float32)[None]
    check(np.array([[1], [0.01], [5]]), b, [0, 1000, 2099], dtype="float32", device=device)


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_leading_axes_are_kept(shape, device):
    x, b = normal(*shape, 9, seed=1), normal(9, 5, seed=2)
    check(x, b, np.full(shape, 3), dtype="float32", device=device)


def test_nan_stays_in_its_row(dtype, device):
    x, b, targets = problem(15, 70, 100)
    packed = ops.pack(b, dtype=dtype, device=device)
    clean = ops.linear_cross_entropy(x, packed, targets)
    x[4, 69] = clean[4] = np.nan
    np.testing.assert_array_equal(ops.linear_cross_entropy(x, packed, targets), clean)


@pytest.mark.parametrize("precision", ["float32", "int16", "bfloat16", "int8"])
def test_threads_and_neighbouring_rows_do_not_change_a_bit(precision):
    x, b, targets = problem(27, 20, 4200)
    packed = ops.pack(b, dtype=precision)
    together = ops.linear_cross_entropy(x, packed, targets, threads=1)
    for threads, rows in [(2, 27), (5, 27), (1, 1), (2, 1), (5, 4)]:
        some = ops.linear_cross_entropy(x[-rows:], packed, targets[-rows:], threads=threads)
        assert_same_bits(some, together[-rows:])
