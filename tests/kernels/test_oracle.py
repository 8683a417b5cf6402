"""The oracle judges everything else, so it is checked against known values and against PyTorch."""

import dataclasses
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gptkern import reference


def test_values_worked_out_by_hand():
    assert_allclose(reference.matmul([1, 2], [[3, 4], [5, 6]], [10, 20]), [23, 36])
    assert_allclose(reference.layer_norm([1, 5], [2, 3], [0, 10], eps=12), [-1, 11.5])
    assert_allclose(reference.add_layer_norm([1, 2], [0, 3], 1, 0, eps=0), [[-1, 1], [1, 5]])
    assert_allclose(reference.softmax([1e4, 1e4 + math.log(3), -np.inf]), [0.25, 0.75, 0])
    assert_allclose(reference.gelu([1, -2], approximate="none"), [0.841344746, -0.045500264])
    assert_allclose(reference.gelu([1, 1e20, -1e20]), [0.841191991, 1e20, 0])
    assert_allclose(reference.linear_cross_entropy([[1]], [[0, math.log(3)]], [0]), [math.log(4)])


def test_queries_are_the_last_positions_and_see_only_what_is_allowed():
    q, k, v = np.zeros((1, 2, 1)), np.zeros((1, 3, 1)), np.array([[[3.0], [5.0], [10.0]]])
    assert_allclose(reference.attention(q, k, v).ravel(), [4, 6])
    assert_allclose(reference.attention(q, k, v, causal=False).ravel(), [6, 6])
    assert_allclose(reference.attention(q, k, v, mask=[False, False, True]).ravel(), [0, 10])
    v[0, 2] = np.nan
    assert_allclose(reference.attention(q, k, v).ravel(), [4, np.nan])


def test_results_are_float64_whatever_goes_in():
    x = np.ones((2, 2), np.float16)
    results = [
        reference.matmul(x, x),
        reference.layer_norm(x, x[0], x[0]),
        *reference.add_layer_norm(x, x, x[0], x[0]),
        reference.gelu(x),
        reference.softmax(x),
        reference.attention(x, x, x),
        reference.linear_cross_entropy(x, x, [0, 1]),
    ]
    assert {result.dtype for result in results} == {np.dtype(np.float64)}


@pytest.mark.parametrize("ids", [[-1], [300], [0] * 33, [[[0]]], 0], ids=str)
def test_the_model_refuses_ids_that_numpy_would_wrap(ids, tiny_folder):
    with pytest.raises(ValueError, match="ids"):
        reference.GPT2.from_pretrained(tiny_folder)(ids)


def test_an_empty_row_begins_with_the_start_token(tiny_folder):
    oracle = reference.GPT2.from_pretrained(tiny_folder)
    empty, started = oracle.generate_ids([[], [299]], 3, stop_at_eos=False)
    assert empty == started
    assert len(empty) == 3


@pytest.mark.large
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"tie_weights": True, "activation": "gelu", "eps": 0.1, "hidden_dim": 7},
        {"scale_attention": False, "scale_attention_by_layer": True},
    ],
    ids=str,
)
def test_the_model_is_transformers_in_float64(changes, need, tiny_config, write_checkpoint):
    torch, transformers = need("torch"), need("transformers")
    folder = write_checkpoint(dataclasses.replace(tiny_config, **changes))
    ids = np.random.default_rng(0).integers(300, size=(2, 32))
    with torch.no_grad():
        theirs = transformers.GPT2LMHeadModel.from_pretrained(folder).double()(torch.tensor(ids))
    ours = reference.GPT2.from_pretrained(folder)(ids)
    assert_allclose(ours, theirs.logits.numpy(), rtol=0, atol=1e-10)
