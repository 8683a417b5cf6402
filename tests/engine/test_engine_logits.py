import dataclasses

import numpy as np
import pytest
from engine_tools import SMALL, assert_same_bits, random_ids
from rounding import FLOAT32, assert_within_rounding

from gptkern import GPT2, reference

VARIANTS = {
    "plain": {},
    "tied": {"tie_weights": True},
    "no_qkv_bias": {"qkv_bias": False},
    "no_bias_at_all": {"qkv_bias": False, "bias": False},
    "erf_gelu": {"activation": "gelu"},
    "large_eps": {"eps": 0.5},
    "unscaled_attention": {"scale_attention": False, "n_heads": 19},
    "scaled_by_layer": {"scale_attention_by_layer": True, "n_layers": 3},
    "narrow_feed_forward": {"hidden_dim": 5},
    "one_layer_one_head": {"n_layers": 1, "n_heads": 1},
    "heads_of_one": {"emb_dim": 17, "n_heads": 17},
    "width_65": {"emb_dim": 65, "n_heads": 5, "vocab_size": 63, "tie_weights": True},
    "context_of_one": {"context_length": 1},
    "class_head": {"n_classes": 3, "head_bias": True},
}
LARGE_VARIANTS = {
    "width_1600": {"emb_dim": 1600, "n_heads": 25, "n_layers": 1},
    "heads_of_128": {"emb_dim": 256, "n_heads": 2},
    "heads_of_256": {"emb_dim": 512, "n_heads": 2},
    "full_vocabulary": {"vocab_size": 50257, "tie_weights": True},
}

# The typical logit's error, as a share of their spread: 8 steps of a short type.
TYPICAL = {"float32": FLOAT32 / 8, "int16": 8 / 32767, "bfloat16": 8 / 256, "int8": 8 / 127}


def assert_matches(model, oracle, ids):
    logits, expected = model(ids), oracle(ids)
    assert_within_rounding(logits, oracle, model.dtype, ids)
    assert np.sqrt(np.square(logits - expected).mean()) <= TYPICAL[model.dtype] * expected.std()


@pytest.mark.parametrize(
    "name", [*VARIANTS, *(pytest.param(name, marks=pytest.mark.large) for name in LARGE_VARIANTS)]
)
def test_every_kind_of_model_matches_the_oracle(name, make_weights, dtype, device):
    config = dataclasses.replace(SMALL, **(VARIANTS | LARGE_VARIANTS)[name])
    weights = make_weights(config)
    model = GPT2.from_state_dict(weights, config=config, dtype=dtype, device=device)
    ids = random_ids(config, 2, min(9, config.context_length))
    ids[0, 0], ids[-1, -1] = 0, config.vocab_size - 1
    assert_matches(model, reference.GPT2(config, weights), ids)


@pytest.mark.parametrize("norm", ["ln_f", "h.0.ln_1", "h.1.ln_2"])
@pytest.mark.parametrize("scale", [0, 1e-8, 1e-40])
def test_a_channel_that_a_norm_silences_spoils_nothing(norm, scale, make_weights, dtype, device):
    config = dataclasses.replace(SMALL, tie_weights=True)
    weights = make_weights(config)
    weights[f"{norm}.weight"][3], weights[f"{norm}.bias"][3] = scale, 0
    weights["h.1.mlp.c_fc.weight"] *= 1e-5  # so that a channel which kept its size would stand out
    weights["h.1.mlp.c_fc.bias"] *= 1e-5
    weights["h.1.mlp.c_proj.weight"] *= 1e5
    model = GPT2.from_state_dict(weights, config=config, dtype=dtype, device=device)
    assert_matches(model, reference.GPT2(config, weights), random_ids(config, 9))


@pytest.mark.parametrize(
    "shape",
    [(1,), (2,), (64,), (65,), (140,), (5, 1), pytest.param((150, 133), marks=pytest.mark.large)],
    ids=str,
)
def test_every_length_matches_the_oracle(shape, small_model, small_oracle, dtype, device):
    assert_matches(small_model(dtype=dtype, device=device), small_oracle, random_ids(SMALL, *shape))


@pytest.mark.large
def test_a_context_longer_than_gpt2s_matches_the_oracle(make_weights, dtype, device):
    config = dataclasses.replace(SMALL, context_length=2100)
    weights = make_weights(config)
    model = GPT2.from_state_dict(weights, config=config, dtype=dtype, device=device)
    assert_matches(model, reference.GPT2(config, weights), random_ids(config, 2100))


@pytest.mark.parametrize(("coarse", "fine"), [("int8", "bfloat16"), ("bfloat16", "int16")])
def test_the_bounds_tell_a_type_from_the_next_finer(coarse, fine, small_model, small_oracle):
    ids = random_ids(SMALL, 64)
    with pytest.raises(AssertionError):
        assert_within_rounding(small_model(dtype=coarse)(ids), small_oracle, fine, ids)


def test_a_call_gives_the_same_bits_whatever_ran_before(small_model, dtype, device):
    model, ids = small_model(dtype=dtype, device=device), random_ids(SMALL, 7)
    first = model(ids)
    model(random_ids(SMALL, 2, 20, seed=1))
    model.generate_ids([[1, 2, 3]], 3)
    assert_same_bits(model(ids), first)


def test_nan_spoils_neither_earlier_tokens_nor_other_rows_nor_later_calls(
    small_weights, dtype, device
):
    weights = {name: weight.copy() for name, weight in small_weights.items()}
    weights["wpe.weight"][5, :2] = 3e38  # their sum overflows in the first norm
    model = GPT2.from_state_dict(weights, config=SMALL, dtype=dtype, device=device)
    short, spoilt = [1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 7, 8, 9]
    clean = model(short)
    logits = model(spoilt)
    assert np.isfinite(logits[:5]).all()
    assert np.isnan(logits[5:]).all()
    assert_same_bits(model([spoilt, spoilt])[1, :5], logits[:5])
    assert_same_bits(model(short), clean)
