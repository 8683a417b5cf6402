import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_tools import (
    Guarded,
    assert_same_bits,
    assert_within,
    normal,
    quick,
    seeds,
    sum_rounding,
)

from gptkern import ops, reference


def check(q, k, v, *, device, threads=None, **options):
    with Guarded(*q.shape) as out:
        ops.attention(q, k, v, out=out, device=device, threads=threads, **options)
    keys, head_dim = k.shape[-2:]
    scale = options.get("scale", max(head_dim, 1) ** -0.5)
    sizes = abs(scale) * np.abs(q) @ np.abs(k).swapaxes(-1, -2)
    score_error = sum_rounding(head_dim) * sizes.max(axis=-1, keepdims=True, initial=0)
    # An error in a score changes its weight by that share. No weights give a bound of zero.
    bound = (score_error + sum_rounding(keys)) * reference.attention(q, k, np.abs(v), **options)
    assert_within(out, reference.attention(q, k, v, **options), bound)


def problem(heads, queries, keys, head_dim, seed=0):
    heads = np.atleast_1d(heads)
    q = normal(*heads, queries, head_dim, seed=seed)
    return q, *(normal(*heads, keys, head_dim, seed=seed + part) for part in (1, 2))


def random_mask(*shape, share=0.5, seed=0):
    return np.random.default_rng(seed).random(shape) < share


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize(
    "shape",
    [
        (0, 3, 3, 4),
        (2, 0, 3, 4),
        (2, 3, 0, 4),
        (2, 3, 3, 0),
        (1, 1, 1, 1),
        (2, 1, 65, 64),
        (1, 63, 63, 5),
        (1, 64, 64, 16),
        (2, 65, 65, 17),
        (1, 7, 131, 63),
        (1, 70, 133, 3),
        (1, 70, 4, 8),
        (25, 3, 3, 64),
        (1, 5, 9, 65),
        (1, 3, 5, 300),
        ((2, 3), 5, 5, 7),
        pytest.param((2, 1024, 1024, 64), marks=pytest.mark.large),
        pytest.param((25, 130, 130, 64), marks=pytest.mark.large),
        pytest.param((1, 2, 50257, 8), marks=pytest.mark.large),
        pytest.param((1, 20, 70, 1600), marks=pytest.mark.large),
        pytest.param((70000, 1, 2, 2), marks=pytest.mark.large),
    ],
    ids=str,
)
def test_attention_matches_the_oracle(shape, causal, device):
    check(*problem(*shape), causal=causal, device=device)


@quick
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(0, 40), st.integers(0, 140), st.integers(1, 70)),
    causal=st.booleans(),
    share=st.sampled_from([None, 0.02, 0.5]),
    scale=st.sampled_from([0, -0.3, 0.125, 1]),
    threads=st.integers(1, 5),
    seed=seeds,
)
def test_any_attention_matches_the_oracle(device, shape, causal, share, scale, threads, seed):
    mask = None if share is None else random_mask(*shape[:3], share=share, seed=seed)
    options = {"causal": causal, "mask": mask, "scale": scale}
    check(*problem(*shape, seed), device=device, threads=threads, **options)


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize(
    "shape",
    [(), (67,), (5, 1), (5, 67), (3, 1, 67), (2, 1, 1, 67), (2, 1, 5, 67), (2, 3, 5, 67)],
    ids=str,
)
def test_masks_broadcast(shape, causal, device):
    check(
        *problem((2, 3), 5, 67, 4),
        mask=random_mask(*shape, share=0.7),
        causal=causal,
        device=device,
    )


def test_a_mask_may_have_any_layout(device):
    mask = np.broadcast_to(random_mask(2, 1, 134, 5).swapaxes(-1, -2)[..., ::-2], (2, 3, 5, 67))
    check(*problem((2, 3), 5, 67, 4), mask=mask, causal=False, device=device)


def test_a_broadcast_mask_is_never_expanded():
    q, k, v = problem(8, 300, 300, 1)
    mask = np.broadcast_to(random_mask(8, 1, 300), (8, 300, 300))
    tracemalloc.start()
    try:
        ops.attention(q, k, v, mask=mask)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 300 * 300


def test_whole_pages_may_be_masked(device):
    mask = np.zeros((4, 200), bool)
    mask[1, :3] = mask[2, 100] = mask[3, 199] = True
    check(*problem(1, 4, 200, 8), mask=mask, causal=False, device=device)


@pytest.mark.parametrize("offset", [-1e4, 1e4])
def test_scores_far_from_zero_stay_finite(offset, device):
    q, k, v = problem(1, 70, 70, 4)
    q[..., 0], k[..., 0] = 1, offset
    check(q, k, v, scale=1, device=device)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_masked_keys_and_values_may_hold_anything(poison, device):
    q, k, v = problem(2, 9, 70, 5)
    mask = random_mask(70)
    clean = ops.attention(q, k, v, mask=mask, device=device)
    k[:, ~mask] = v[:, ~mask] = poison
    np.testing.assert_array_equal(ops.attention(q, k, v, mask=mask, device=device), clean)


@pytest.mark.parametrize("position", [0, 5, 66])
@pytest.mark.parametrize("operand", range(3), ids=["q", "k", "v"])
def test_nan_reaches_only_the_queries_that_see_it(operand, position, device):
    q, k, v = operands = problem(2, 70, 70, 5)
    clean = ops.attention(q, k, v, device=device)
    operands[operand][1, position] = np.nan
    clean[1, position : position + 1 if operand == 0 else None] = np.nan
    np.testing.assert_array_equal(ops.attention(q, k, v, device=device), clean)


def test_threads_and_other_queries_do_not_change_a_bit():
    q, k, v = problem(3, 140, 140, 20)
    together = ops.attention(q, k, v, threads=1)
    for threads, start, end in [(2, 0, 140), (5, 0, 140), (2, 139, 140), (1, 64, 65), (5, 30, 77)]:
        some = ops.attention(q[:, start:end], k[:, :end], v[:, :end], threads=threads)
        assert_same_bits(some, together[:, start:end])
