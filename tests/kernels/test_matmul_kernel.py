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
    gelu_bound,
    normal,
    product_bound,
    quick,
    seeds,
    sum_rounding,
)
from ml_dtypes import bfloat16

from gptkern import info, ops, reference

ACTIVATIONS = [None, "gelu_tanh", "gelu"]
STEEPEST_GELU = 1.13


def check(a, b, bias=None, activation=None, *, dtype, device, threads=None):
    packed = ops.pack(b, dtype=dtype, device=device, threads=threads)
    with Guarded(*a.shape[:-1], b.shape[1]) as out:
        ops.matmul(a, packed, bias, activation=activation, out=out, threads=threads)
    bound = product_bound(a, b, dtype)
    if bias is not None:
        bound += (2 + np.sqrt(len(b))) * ROUNDING * np.abs(bias)
    if activation is not None:
        bound = STEEPEST_GELU * bound + gelu_bound(reference.matmul(a, b, bias))
    assert_within(out, reference.matmul(a, b, bias, activation=activation), bound)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (0, 5, 3),
        (4, 0, 3),
        (4, 5, 0),
        (1, 1, 1),
        (1, 65, 63),
        (2, 3, 129),
        (7, 63, 65),
        (13, 64, 32),
        (63, 129, 17),
        (65, 31, 1),
        (3, 1031, 33),
        (131, 7, 49),
        pytest.param(1, 768, 2304, marks=pytest.mark.large),
        pytest.param(523, 3072, 200, marks=pytest.mark.large),
        pytest.param(37, 1600, 1600, marks=pytest.mark.large),
        pytest.param(5, 65, 50257, marks=pytest.mark.large),
        pytest.param(2, 50257, 19, marks=pytest.mark.large),
        pytest.param(50257, 9, 5, marks=pytest.mark.large),
    ],
)
def test_product_with_bias_matches_the_oracle(rows, depth, columns, dtype, device):
    a, b = normal(rows, depth, seed=1), normal(depth, columns, seed=2)
    check(a, b, normal(columns, seed=3), dtype=dtype, device=device)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("rows", "depth"), [(1, 67), (19, 67), (3, 0), (14, 1100)])
def test_activation_comes_after_the_whole_sum_and_the_bias(rows, depth, activation, dtype, device):
    a, b = normal(rows, depth, seed=1), normal(depth, 35, seed=2) / np.float32(np.sqrt(depth + 1))
    check(a, b, normal(35, seed=3), activation, dtype=dtype, device=device)


@quick
@given(
    rows=st.integers(0, 40),
    depth=st.integers(0, 140),
    columns=st.integers(0, 100),
    magnitude=st.sampled_from([1e-12, 1, 1e12]),
    with_bias=st.booleans(),
    activation=st.sampled_from(ACTIVATIONS),
    threads=st.integers(1, 5),
    seed=seeds,
)
def test_any_product_matches_the_oracle(
    dtype, device, rows, depth, columns, magnitude, with_bias, activation, threads, seed
):
    a = fenced(magnitude * normal(rows, depth, seed=seed))
    bias = normal(columns, seed=seed + 2) if with_bias else None
    b = normal(depth, columns, seed=seed + 1)
    check(a, b, bias, activation, dtype=dtype, device=device, threads=threads)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("rows", [1, 29])
def test_small_integers_multiply_exactly(rows, precision, device):
    random = np.random.default_rng(0)
    a, b = random.integers(-127, 128, (rows, 333)), random.integers(-127, 128, (333, 67))
    product = ops.matmul(a, ops.pack(b, dtype=precision, device=device))
    np.testing.assert_array_equal(product, a @ b)


def test_bfloat16_rounds_its_inputs_only_where_an_instruction_needs_it():
    a = normal(13, 70, seed=1)
    expected = (
        a.astype(bfloat16).astype(np.float32)
        if info()["isa"] in ("avx512_bf16", "avx512_paired")
        else a
    )
    assert_same_bits(ops.matmul(a, ops.pack(np.eye(70), dtype="bfloat16")), expected)


@pytest.mark.parametrize("shape", [(9,), (2, 3, 9), (2, 0, 9), (1, 2, 1, 9)])
def test_leading_axes_are_kept(shape, device):
    check(normal(*shape, seed=1), normal(9, 5, seed=2), dtype="float32", device=device)


@pytest.mark.parametrize("pattern", ["constant", "one_channel"])
def test_full_range_operands_do_not_saturate(pattern, dtype, device):
    # One of the two has every value at the end of the 8-bit range, with or without a rotation.
    a = np.ones((5, 128), np.float32)
    if pattern == "one_channel":
        a[:, np.arange(128) % 64 != 0] = 0
    a[1::2] *= -1
    if dtype == "int16":
        check_int16_worst_case(a, a.T)
    else:
        check(a, a.T, dtype=dtype, device=device)


def check_int16_worst_case(a, b):
    """Equal values all round the same way, which `product_bound` takes to be unlikely.

    No step is over 1/32,767 of its vector's length. A sum that wrapped is off by 2^32 steps
    of both, which is twice the largest product that a run can have.
    """
    sizes = np.sqrt(np.square(b, dtype=np.float64).mean(axis=1))
    rows, columns = a * sizes, b / np.where(sizes > 0, sizes, 1)[:, None]
    lengths = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(columns, axis=0))
    bound = 1.01 * np.sqrt(len(b)) / 32767 * lengths
    assert_within(ops.matmul(a, ops.pack(b, dtype="int16")), reference.matmul(a, b), bound)


@quick
@given(
    depth=st.sampled_from([1, 2, 3, 31, 63, 64, 65, 512, 1537, 3100]),
    filled=st.sampled_from([1, 2, 3, 17, 63, 64, 3100]),
    spread=st.sampled_from([0, 1e-3, 3]),
    magnitudes=st.sampled_from([(1, 1), (1e-25, 1), (1e25, 1e-12), (1e-12, 1e25), (1e33, 1e-3)]),
    seed=seeds,
)
def test_int16_sums_never_overflow(depth, filled, spread, magnitudes, seed):
    # The largest sums are of a column with itself or its negative. So the rows are columns, divided
    # by what equalising will put between the two.
    random = np.random.default_rng(seed)
    values = np.zeros(depth)
    start = random.integers(depth) * random.integers(2)
    values[start : start + filled] = 1
    values *= random.choice([-1, 1], depth) * np.exp(spread * random.uniform(-1, 0, depth))
    b = np.stack([np.roll(values, shift) for shift in range(depth)][:: depth // 40 + 1], axis=1)
    b = np.concatenate([b, random.choice([-1, 1], (depth, 2))], axis=1)
    a = (b / np.square(b).mean(axis=1, keepdims=True)).T[[0, 0, -1, -1]] * [[1], [-1], [1], [-1]]
    a /= np.abs(a).max()
    check_int16_worst_case(np.float32(magnitudes[0] * a), np.float32(magnitudes[1] * b))


@pytest.mark.parametrize("precision", ["int16", "int8"])
def test_a_channel_without_weights_takes_no_range_from_the_others(precision):
    a, b = normal(4, 70, seed=1), normal(70, 20, seed=2) * np.float32(1e-6)
    b[5] = 0
    check(a, b, dtype=precision, device="cpu")


@pytest.mark.parametrize("precision", ["int16", "int8"])
@pytest.mark.parametrize("columns", [4, 64, 300])
@pytest.mark.parametrize("channels", [0, slice(None)], ids=["one_weight", "whole_column"])
@pytest.mark.parametrize("factor", [1e7, np.inf, np.nan])
def test_an_outlying_weight_spoils_no_other_column(factor, channels, columns, precision):
    a, b = normal(5, 64, seed=1), normal(64, columns, seed=2)
    b[channels, 0] *= factor
    out = ops.matmul(a, ops.pack(b, dtype=precision))
    assert np.isfinite(out[:, 0]).all() if np.isfinite(factor) else not np.isfinite(out[:, 0]).any()
    # Its channel may weigh 32 times what the others do, which costs that much of the precision.
    bound = 32 / np.sqrt(len(b)) * product_bound(a, b[:, 1:], precision)
    assert_within(out[:, 1:], reference.matmul(a, b[:, 1:]), bound)


def test_a_few_huge_channels_do_not_drown_the_rest(dtype, device):
    a, b = normal(6, 256, seed=1), normal(256, 40, seed=2)
    a[:, [7, 200]] *= 300
    check(a, b, dtype=dtype, device=device)


def test_rows_columns_and_channels_of_zeros_are_harmless(dtype, device):
    a, b = normal(4, 70, seed=1), normal(70, 20, seed=2)
    a[1], b[:, 3], b[5] = 0, 0, 0
    check(a, b, dtype=dtype, device=device)
    check(a, np.zeros_like(b), dtype=dtype, device=device)


def test_a_huge_row_costs_its_neighbours_no_precision(dtype, device):
    a = normal(3, 70, seed=1)
    a[1] *= 1e20
    check(a, normal(70, 20, seed=2), dtype=dtype, device=device)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_stays_in_its_row(activation, dtype, device):
    a, b = normal(15, 70, seed=1), ops.pack(normal(70, 35, seed=2), dtype=dtype, device=device)
    clean = ops.matmul(a, b, activation=activation)
    a[4, 69] = a[9, 0] = np.nan
    clean[[4, 9]] = np.nan
    np.testing.assert_array_equal(ops.matmul(a, b, activation=activation), clean)


def test_packed_matrix_is_a_copy_that_describes_itself(dtype, device):
    a, b = normal(3, 20, seed=1), normal(20, 7, seed=2)
    packed = ops.pack(b, dtype=dtype, device=device)
    before = ops.matmul(a, packed)
    b[...] = np.nan
    assert_same_bits(ops.matmul(a, packed), before)
    assert (packed.shape, packed.dtype, packed.device) == ((20, 7), dtype, device)


def test_an_array_is_packed_as_float32(device):
    a, b = normal(3, 20, seed=1), normal(20, 7, seed=2)
    assert_same_bits(ops.matmul(a, b, device=device), ops.matmul(a, ops.pack(b, device=device)))


@pytest.mark.parametrize("precision", ["float32", "int16", "bfloat16", "int8"])
def test_threads_and_neighbouring_rows_do_not_change_a_bit(precision):
    a, b, bias = normal(29, 1100, seed=1), normal(1100, 70, seed=2), normal(70, seed=3)
    together = ops.matmul(a, ops.pack(b, dtype=precision, threads=1), bias, threads=1)
    for threads in (2, 5):
        packed = ops.pack(b, dtype=precision, threads=threads)
        for rows in (1, 2, 3, 7, 13, 29):
            assert_same_bits(ops.matmul(a[-rows:], packed, bias, threads=threads), together[-rows:])


@pytest.mark.parametrize("precision", ["float32", "int16", "bfloat16", "int8"])
@pytest.mark.parametrize(("rows", "columns"), [(55, 400), (7, 860)])
def test_wide_tiles_give_the_bits_of_a_lone_row(rows, columns, precision):
    # In float32 there are two pieces of depth. The first shape has tiles enough to share out their
    # prefetching. The second has tasks of four panels, and a last one of three.
    a, bias = normal(rows, 800, seed=1), normal(columns, seed=3)
    packed = ops.pack(normal(800, columns, seed=2), dtype=precision)
    together = ops.matmul(a, packed, bias, threads=1)
    for row in (0, rows // 2, rows - 2, rows - 1):
        assert_same_bits(ops.matmul(a[row], packed, bias), together[row])


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 3, 5, 7), (2, 3, 7, 4)),
        ((2, 1, 5, 7), (3, 7, 4)),
        ((3, 5, 7), (2, 1, 7, 4)),
        ((5, 7), (2, 7, 4)),
        ((7,), (2, 7, 4)),
        ((0, 5, 7), (1, 7, 4)),
        ((2, 5, 0), (2, 0, 4)),
    ],
    ids=str,
)
def test_a_batch_of_right_hand_matrices_broadcasts_as_in_numpy(left, right, device):
    a, b, bias = normal(*left, seed=0), normal(*right, seed=1), normal(4, seed=2)
    bound = sum_rounding(7) * (np.abs(a) @ np.abs(b) + np.abs(bias))
    exact = reference.matmul(a, b, bias, activation="gelu")
    assert_within(ops.matmul(a, b, bias, activation="gelu", device=device), exact, 2 * bound)
