"""Attention on int16 pages, which only a model has: hooks put in its inputs and read its output."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gptkern import GPT2, Config, reference
from gptkern._inference.hooks import KINDS

TOKENS = 140


@pytest.fixture(scope="module", params=[1, 19, 64, 80], ids="head_dim={}".format)
def model(request, make_weights):
    config = Config(
        vocab_size=8, context_length=TOKENS, emb_dim=request.param, n_heads=1, n_layers=1
    )
    dtype = "int16" if request.param <= 64 else "bfloat16"  # whose wide heads are int16 too
    return GPT2.from_state_dict(make_weights(config), config=config, dtype=dtype)


def attend(model, q, k, v, pattern=None):
    """In the engine itself, since the package refuses a hook that returns NaN."""
    given, seen = {"q": q, "k": k, "v": v, "pattern": pattern, "z": None}, []

    def hook(site, _layer, rows, *_):
        seen.append(rows)
        return given[KINDS[site]]

    engine = model._network.engine.with_hooks(hook, np.isin([KINDS], list(given)))
    engine.run(np.zeros(TOKENS, np.int32), np.array([TOKENS], np.int64), 1)
    return seen[-1]


def oracle(q, k, v):
    return reference.attention(q[None], k[None], v[None])[0]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    filled=st.sampled_from([1, 2, 17, 80]),
    spread=st.sampled_from([0, 1e-3, 3]),
    key_size=st.sampled_from([1e-12, 1, 1e12]),
    value_size=st.sampled_from([1e-12, 1, 1e15]),
    score=st.sampled_from([0, 1, 12]),
    seed=st.integers(0, 2**32 - 1),
)
@example(filled=80, spread=0, key_size=1, value_size=1, score=0, seed=0)  # the largest mix
def test_int16_attention_never_overflows(model, filled, spread, key_size, value_size, score, seed):
    # The largest scores are of parallel vectors, and the largest mixes of equal values.
    random, width = np.random.default_rng(seed), model.config.emb_dim
    direction = random.choice([-1, 1], width) * (np.arange(width) < filled)
    q, k, v = direction * (1 + spread * random.standard_normal((3, TOKENS, width)))
    q *= score * np.sqrt(width) / np.linalg.norm(q, axis=1, keepdims=True) / key_size
    k *= key_size / np.linalg.norm(k, axis=1, keepdims=True) * random.choice([-1, 1], (TOKENS, 1))
    q, k, v = np.float32(q), np.float32(k), np.float32(v * value_size)

    # At worst, every number is off by half a step. A sum that wrapped would be off by all of it.
    of_scores, of_values, of_weights = 2 * score * np.sqrt(width), 1, 32
    share = (of_scores + of_values + of_weights) / 32767
    longest = np.linalg.norm(v.astype(np.float64), axis=1).max()
    assert np.abs(attend(model, q, k, v) - oracle(q, k, v)).max() <= share * longest


@pytest.mark.parametrize("count", [1, 3, 4, 5, 63, 64])
@pytest.mark.parametrize("signs", [[1], [1, -1]], ids=["positive", "alternating"])
def test_the_largest_mix_of_a_hooks_weights_does_not_overflow(model, count, signs):
    sign = np.resize(np.float32(signs), TOKENS)
    v = np.tile(sign[:, None], model.config.emb_dim)
    pattern = np.tril(np.tile(7 * sign * (np.arange(TOKENS) % 64 < count), (TOKENS, 1)))
    np.testing.assert_allclose(attend(model, v, v, v, pattern), pattern @ v, rtol=0.5 / 2047)


@pytest.mark.parametrize("spoiled", range(3), ids=list("qkv"))
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_what_is_not_finite_reaches_only_the_queries_that_see_it(model, spoiled, poison):
    inputs = np.random.default_rng(0).standard_normal((3, TOKENS, model.config.emb_dim), np.float32)
    clean = attend(model, *inputs)
    inputs[spoiled, 70, -1] = poison
    found = attend(model, *inputs)
    np.testing.assert_array_equal(found[:70], clean[:70])
    assert np.isnan(found[70]).all()
