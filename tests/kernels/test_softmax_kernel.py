import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_tools import (
    ROUNDING,
    Guarded,
    assert_same_bits,
    assert_within,
    fenced,
    normal,
    quick,
    seeds,
    sum_rounding,
)

from gptkern import ops, reference


def check(x, device, threads=None):
    with Guarded(*x.shape) as out:
        ops.softmax(x, out=out, device=device, threads=threads)
    expected = reference.softmax(x)
    # Rounding x - max by a share of itself changes exp of it by that share of the exponent.
    exponent = -np.log(np.maximum(expected, 1e-45))
    assert_within(out, expected, expected * (sum_rounding(x.shape[-1]) + 4 * ROUNDING * exponent))
    assert not out[x == -np.inf].any()


@pytest.mark.parametrize(
    "shape",
    [
        (0, 5),
        (3, 0),
        (1, 1),
        (7,),
        (2, 63),
        (3, 65),
        (65, 17),
        (2, 3, 16),
        (2, 1031),
        pytest.param((3, 50257), marks=pytest.mark.large),
        pytest.param((50257, 3), marks=pytest.mark.large),
    ],
    ids=str,
)
def test_softmax_matches_the_oracle(shape, device):
    check(fenced(3 * normal(*shape, seed=1)), device)


@quick
@given(
    rows=st.integers(0, 9),
    columns=st.integers(0, 200),
    mean=st.sampled_from([0, -100, 1e4, -1e4]),
    spread=st.sampled_from([0, 1, 30, 1e4]),
    masked=st.sampled_from([0, 0.3, 0.95]),
    threads=st.integers(1, 5),
    seed=seeds,
)
def test_any_softmax_matches_the_oracle(device, rows, columns, mean, spread, masked, threads, seed):
    x = fenced(mean + spread * normal(rows, columns, seed=seed))
    x[np.random.default_rng(seed).random(x.shape) < masked] = -np.inf
    check(x, device, threads)


@pytest.mark.parametrize(
    "row",
    [
        [1e4, -1e4, 0, 9999],
        [-1e4, -10001, -1e4],
        [3e38, -3e38, 3e38],
        [-3e38, -3e38],
        [0, -np.inf, 1],
        [-np.inf] * 70 + [-1e4],
        [-np.inf] * 5,
        list(range(0, -120, -1)),
    ],
    ids=lambda row: str(row[-4:]),
)
def test_extreme_rows_stay_finite(row, device):
    check(fenced([row]), device)


def test_nan_stays_in_its_row(device):
    x = normal(5, 37, seed=1)
    clean = ops.softmax(x, device=device)
    x[1, 36] = x[3, 0] = x[4] = clean[[1, 3, 4]] = np.nan
    np.testing.assert_array_equal(ops.softmax(x, device=device), clean)


def test_threads_and_neighbouring_rows_do_not_change_a_bit():
    x = normal(300, 131, seed=1)
    together = ops.softmax(x, threads=1)
    for threads, rows in [(2, 300), (5, 300), (5, 1), (2, 7)]:
        assert_same_bits(ops.softmax(x[-rows:], threads=threads), together[-rows:])
