"""However a product of plain arrays reads its sides, it has the bits of the packed form."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_tools import Guarded, assert_same_bits, fenced, quick, seeds

from gptkern import ops

# Around a vector, a tile, a strip, a run and a piece.
sizes = st.sampled_from([5, 1, 2, 3, 7, 8, 9, 16, 17, 25, 49, 64, 65, 100, 129, 257, 530, 0])


def matrices(random, *shape, transposed, gap=0):
    """With NaN around them, and in the `gap` between their stored rows."""
    *batch, rows, columns = (*shape[:-2], *shape[:-3:-1]) if transposed else shape
    x = fenced(random.random((*batch, rows, columns + gap), np.float32) - 0.5)
    x[..., columns:] = np.nan
    return x[..., :columns].swapaxes(-1, -2) if transposed else x[..., :columns]


def check(a, b, bias, activation, threads):
    with Guarded(*a.shape[:-1], b.shape[-1]) as out:
        ops.matmul(a, b, bias, activation=activation, out=out, threads=threads)
    for index in np.ndindex(a.shape[:-2]):
        packed = ops.pack(b[index], threads=threads)
        expected = ops.matmul(a[index], packed, bias, activation=activation, threads=threads)
        assert_same_bits(out[index], expected)


@settings(quick, max_examples=150)
@given(
    batch=st.sampled_from([(), (), (3,)]),
    shape=st.tuples(sizes, sizes, sizes),
    transposed=st.tuples(st.booleans(), st.booleans()),
    gap=st.sampled_from([0, 3]),
    with_bias=st.booleans(),
    activation=st.sampled_from([None, None, "gelu_tanh"]),
    threads=st.integers(1, 3),
    seed=seeds,
)
def test_any_shape_and_layout(batch, shape, transposed, gap, with_bias, activation, threads, seed):
    random, (m, k, n) = np.random.default_rng(seed), shape
    a = matrices(random, *batch, m, k, transposed=transposed[0], gap=gap)
    b = matrices(random, *batch, k, n, transposed=transposed[1], gap=gap)
    check(a, b, fenced(random.random(n)) if with_bias else None, activation, threads)


@pytest.mark.parametrize("transposed", [(0, 0), (0, 1), (1, 0), (1, 1)], ids=str)
@pytest.mark.parametrize(
    "shape",
    [
        (1, 9000, 1),
        (3, 2500, 2),
        (2, 1024, 70),
        (70, 1100, 3),
        (2, 140, 4200),
        (1100, 30, 2),
        (30, 9, 1100),
    ],
    ids=str,
)
def test_long_sums_and_long_sides(shape, transposed):
    random, (m, k, n) = np.random.default_rng(0), shape
    a = matrices(random, m, k, transposed=transposed[0])
    b = matrices(random, k, n, transposed=transposed[1])
    check(a, b, None, None, threads=1)
    check(a, b, fenced(random.random(n)), "gelu", threads=2)


@pytest.mark.parametrize("depth", [1, 19, 300])
def test_a_batch_of_single_rows_by_single_columns(depth):
    random = np.random.default_rng(0)
    a = matrices(random, 37, 1, depth, transposed=False, gap=1)
    check(a, matrices(random, 37, depth, 1, transposed=True), None, None, threads=2)


@pytest.mark.parametrize("few", [1, 4])
@pytest.mark.parametrize(("keys", "width"), [(9, 16), (150, 64), (70, 128)])
def test_few_queries_read_their_keys_in_place_and_keep_their_bits(few, keys, width):
    random = np.random.default_rng(0)
    grad, q, k, v = (matrices(random, 2, n, width, transposed=False) for n in (9, 9, keys, keys))
    grad[:, :-few] = 0
    last, options = q[:, -few:], {"mask": random.random(keys) < 0.8}
    assert_same_bits(
        ops.attention(last, k, v, **options), ops.attention(q, k, v, **options)[:, -few:]
    )
    d_q, d_k, d_v = ops.attention_backward(grad, q, k, v, **options)
    found = ops.attention_backward(grad[:, -few:], last, k, v, **options)
    for ours, expected in zip(found, (d_q[:, -few:], d_k, d_v), strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_a_sum_that_underflows_has_the_same_sign_of_zero():
    tiny = np.full((3, 3), 1e-30, np.float32)
    for b in (tiny, tiny.T):
        check(-tiny, b, None, None, threads=1)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(3, 40, 700), (520, 5, 2100)], ids=str)
def test_the_losses_have_the_same_bits_too(shape, transposed):
    random, (m, k, n) = np.random.default_rng(0), shape
    x, b = matrices(random, m, k, transposed=False), matrices(random, k, n, transposed=transposed)
    targets = random.integers(n, size=m)
    expected = ops.linear_cross_entropy(x, ops.pack(b), targets)
    assert_same_bits(ops.linear_cross_entropy(x, b, targets), expected)
