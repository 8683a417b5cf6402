"""However a kernel's arrays are stored and its work is split, it gives the same, right bits."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_tools import assert_same_bits, assert_within, product_bound, quick, seeds

from gptkern import ops, reference

STORED_AS = ["f4", "f4", ">f4", "f2", "f8", "i1", "i8", ml_dtypes.bfloat16]
PRECISIONS = st.sampled_from(["float32", "int16", "bfloat16", "int8"])
# Small sizes, and those around a vector, a tile and a page.
sizes = st.sampled_from([5, 1, 2, 3, 7, 12, 13, 15, 16, 17, 31, 33, 48, 63, 64, 65, 129, 0])
batches = st.lists(st.sampled_from([3, 1, 2, 5, 1, 2, 0]), min_size=1, max_size=3).map(tuple)
thread_counts = st.integers(1, 9)


def scattered(random, values, kind):
    """A copy with its axes in any order, any gaps and directions, and any alignment."""
    order = random.permutation(values.ndim)
    steps = random.choice([1, 1, 1, -1, 2, -3], values.ndim)
    shape = (np.array(values.shape) * np.abs(steps))[order]
    offset = random.choice([0, 0, 1, 4])
    memory = np.full(offset + shape.prod() * np.dtype(kind).itemsize, 0xFF, np.uint8)  # NaN
    stored = memory[offset:].view(kind).reshape(shape).transpose(np.argsort(order))
    view = stored[tuple(slice(None, None, step) for step in steps)]
    view[...] = values
    return view


def numbers(random, *shape, summed=None):
    """Some axes are broadcast, but not `summed`: the bounds take rounding errors as independent."""
    own = [min(size, 1) if random.random() < 0.1 else size for size in shape]
    if summed is not None:
        own[summed] = shape[summed]
    kind = STORED_AS[random.integers(len(STORED_AS))]
    return np.broadcast_to(scattered(random, random.standard_normal(own), kind), shape)


def plain(array):
    return np.array(array, np.float32, order="C")


def check(data, random, name, batched, shared=(), **options):
    """`batched` are the arrays whose first axis is the batch; `shared` follow them."""
    kernel, arrays = getattr(ops, name), [*batched, *shared]
    expected = kernel(*map(plain, arrays), threads=1, **options)
    assert_within(expected, getattr(reference, name)(*map(plain, arrays), **options), 1e-4)
    out = scattered(random, np.zeros_like(expected), np.float32)
    for part in cut(data, len(out)):
        some = [array[part] for array in batched]
        kernel(*some, *shared, out=out[part], threads=data.draw(thread_counts), **options)
    assert_same_bits(plain(out), expected)


def cut(data, length):
    edges = sorted(data.draw(st.lists(st.integers(0, length), max_size=2)))
    return list(map(slice, [0, *edges], [*edges, length]))


@pytest.mark.parametrize("name", ["gelu", "softmax", "layer_norm"])
@quick
@given(data=st.data(), batch=batches, width=sizes, seed=seeds)
def test_kernels_over_rows(name, data, batch, width, seed):
    random = np.random.default_rng(seed)
    vectors = [numbers(random, width) for _ in range(2 if name == "layer_norm" else 0)]
    check(data, random, name, [numbers(random, *batch, width)], vectors)


@quick
@given(batch=batches, width=sizes, threads=thread_counts, seed=seeds)
def test_the_fused_norm_is_the_norm_of_the_sum(batch, width, threads, seed):
    random = np.random.default_rng(seed)
    x, residual = (numbers(random, *batch, width) for _ in range(2))
    vectors = [numbers(random, width) for _ in range(2)]
    out = tuple(scattered(random, np.zeros(x.shape), np.float32) for _ in range(2))
    normed, total = ops.add_layer_norm(x, residual, *vectors, out=out, threads=threads)
    assert_same_bits(plain(total), plain(x) + plain(residual))
    assert_within(normed, reference.layer_norm(total, *map(plain, vectors)), 1e-4)


@settings(quick, max_examples=80)
@given(data=st.data(), batch=batches, shape=st.tuples(sizes, sizes), dtype=PRECISIONS, seed=seeds)
def test_products_and_their_losses(data, batch, shape, dtype, seed):
    random = np.random.default_rng(seed)
    a, b = numbers(random, *batch, shape[0], summed=-1), numbers(random, *shape, summed=0)
    first = ops.pack(plain(b), dtype, threads=1)
    again = ops.pack(b, dtype, threads=data.draw(thread_counts))
    parts, bound = cut(data, len(a)), product_bound(plain(a), plain(b), dtype)

    product = ops.matmul(plain(a), first, threads=1)
    assert_within(product, reference.matmul(plain(a), plain(b)), bound)
    for part in parts:
        some = ops.matmul(a[part], again, threads=data.draw(thread_counts))
        assert_same_bits(some, product[part])
    if not shape[1]:
        return

    targets = scattered(random, random.integers(shape[1], size=batch), ">u2")
    losses = ops.linear_cross_entropy(plain(a), first, targets.astype(int), threads=1)
    oracle = reference.linear_cross_entropy(plain(a), plain(b), targets)
    assert_within(losses, oracle, 2 * bound.max(axis=-1) + 1e-5)
    for part in parts:
        threads = data.draw(thread_counts)
        some = ops.linear_cross_entropy(a[part], again, targets[part], threads=threads)
        assert_same_bits(some, losses[part])


@settings(quick, max_examples=80)
@given(
    data=st.data(),
    batch=batches,
    shape=st.tuples(sizes, sizes, sizes),
    causal=st.booleans(),
    share=st.sampled_from([0.5, 0.03, 0.97, None]),
    seed=seeds,
)
def test_attention_under_any_mask(data, batch, shape, causal, share, seed):
    random = np.random.default_rng(seed)
    (queries, keys, width), batch = shape, batch[:2]
    q, k, v = (numbers(random, *batch, length, width) for length in (queries, keys, keys))
    mask = None
    if share is not None:
        # It never spans the first axis, along which the batch is cut.
        own = [size if random.random() < 0.7 else 1 for size in (*batch[1:], queries, keys)]
        own = own[random.integers(len(own)) :]
        mask = scattered(random, random.random(own) < share, bool)
    check(data, random, "attention", [q, k, v], causal=causal, mask=mask)
