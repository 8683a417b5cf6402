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

SHAPES = [
    (0, 5),
    (3, 0),
    (1, 1),
    (7,),
    (2, 63),
    (3, 65),
    (65, 17),
    (2, 3, 16),
    (2, 1600),
    pytest.param((3, 50257), marks=pytest.mark.large),
    pytest.param((50257, 3), marks=pytest.mark.large),
]


def parameters(x):
    return normal(x.shape[-1], seed=11), normal(x.shape[-1], seed=12)


def assert_is_norm(out, x, scale, shift, eps=1e-5):
    # The bound has no term for the size of the mean: a row far from zero gets no allowance.
    size = 1 + np.abs(reference.layer_norm(x, 1, 0, eps=eps))
    bound = sum_rounding(x.shape[-1]) * size * np.abs(scale) + 2 * ROUNDING * np.abs(shift)
    assert_within(out, reference.layer_norm(x, scale, shift, eps=eps), bound)


def check(x, *, device, eps=1e-5, threads=None):
    with Guarded(*x.shape) as out:
        ops.layer_norm(x, *parameters(x), eps=eps, out=out, device=device, threads=threads)
    assert_is_norm(out, x, *parameters(x), eps)


def check_fused(x, residual, *, device, eps=1e-5, threads=None):
    with Guarded(*x.shape) as out, Guarded(*x.shape) as total:
        ops.add_layer_norm(
            x, residual, *parameters(x), eps=eps, out=(out, total), device=device, threads=threads
        )
    _, exact_total = reference.add_layer_norm(x, residual, *parameters(x))
    assert_within(total, exact_total, ROUNDING * np.abs(exact_total))
    assert_is_norm(out, total, *parameters(x), eps)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_norm_matches_the_oracle(shape, device):
    check(normal(*shape, seed=1), device=device)
    check_fused(normal(*shape, seed=1), normal(*shape, seed=2), device=device)


@quick
@given(
    rows=st.integers(0, 9),
    columns=st.integers(0, 200),
    mean=st.sampled_from([0, 1, -300, 1e4]),
    spread=st.sampled_from([1e-20, 1e-3, 1, 1e8]),
    eps=st.sampled_from([1e-12, 1e-5, 0.5]),
    threads=st.integers(1, 5),
    seed=seeds,
)
def test_any_norm_matches_the_oracle(device, rows, columns, mean, spread, eps, threads, seed):
    x = fenced(mean + spread * normal(rows, columns, seed=seed))
    check(x, device=device, eps=eps, threads=threads)
    check_fused(x, normal(rows, columns, seed=seed + 1), device=device, eps=eps, threads=threads)


@pytest.mark.parametrize("columns", [63, 768])
@pytest.mark.parametrize("noise", [1, 0.01])
def test_small_noise_on_a_large_mean_is_kept(columns, noise, device):
    x = fenced(1e4 + noise * normal(3, columns, seed=1))
    check(x, device=device)
    check_fused(x, np.zeros_like(x), device=device)


@pytest.mark.parametrize("columns", [63, 768])
@pytest.mark.parametrize("value", [0, 0.1, 10000.1, -3e7])
def test_a_constant_row_gives_the_shift(value, columns, device):
    check(np.full((2, columns), value, np.float32), device=device)


@pytest.mark.parametrize("channel", [0, 447, 767])
def test_one_huge_channel(channel, device):
    x = normal(2, 768, seed=1)
    x[:, channel] = 3000
    check(x, device=device)


def test_nan_stays_in_its_row(device):
    x = normal(5, 37, seed=1)
    clean = ops.layer_norm(x, *parameters(x), device=device)
    x[1, 36] = x[3, 0] = clean[[1, 3]] = np.nan
    np.testing.assert_array_equal(ops.layer_norm(x, *parameters(x), device=device), clean)
    fused, _ = ops.add_layer_norm(np.zeros_like(x), x, *parameters(x), device=device)
    np.testing.assert_array_equal(np.isnan(fused), np.isnan(clean))


def test_threads_and_neighbouring_rows_do_not_change_a_bit():
    x = normal(300, 131, seed=1)
    together = ops.layer_norm(x, *parameters(x), threads=1)
    for threads, rows in [(2, 300), (5, 300), (5, 1), (2, 7)]:
        some = ops.layer_norm(x[-rows:], *parameters(x), threads=threads)
        assert_same_bits(some, together[-rows:])
