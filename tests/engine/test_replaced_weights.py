"""`GPT2.weights` and `GPT2.with_weights`."""

import dataclasses
import gc

import numpy as np
import pytest
from engine_tools import DTYPES, SMALL, assert_same_bits

from gptkern import GPT2, load_weights

IDS = [7, 100, 3, 3, 50]
MATRIX = "h.1.mlp.c_fc.weight"
CONFIGS = {
    "own head": SMALL,
    "tied": dataclasses.replace(SMALL, tie_weights=True),
    "classes": dataclasses.replace(SMALL, n_classes=3, head_bias=True),
    "no biases": dataclasses.replace(SMALL, bias=False, qkv_bias=False),
}
every_config = pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)


@every_config
def test_weights_are_copies_of_what_was_loaded(config, make_weights, device):
    weights = make_weights(config)
    model = GPT2.from_state_dict(weights, config=config, device=device)
    for _ in range(2):
        found = model.weights()
        assert list(found) == list(weights)
        for name, array in found.items():
            assert array.flags.c_contiguous
            assert_same_bits(array, weights[name])
            array += 1


def test_patterns(small_model):
    model = small_model()
    assert list(model.weights(["h.1.ln_1.*", "wpe*"])) == [
        *("wpe.weight", "h.1.ln_1.weight", "h.1.ln_1.bias")
    ]
    with pytest.raises(ValueError, match=r"'h\.2\.\*' matches no weight"):
        model.weights("h.2.*")


@pytest.mark.parametrize("precision", DTYPES)
@every_config
def test_each_weight_replaced_has_the_bits_of_a_load(config, precision, make_weights):
    weights, others = make_weights(config), make_weights(config, seed=1)
    first = model = GPT2.from_state_dict(weights, config=config, dtype=precision)
    before = first(IDS)
    for name, array in others.items():
        if array.ndim == 2 or precision == "float32":
            model, weights[name] = model.with_weights({name: array}), array
            loaded = GPT2.from_state_dict(weights, config=config, dtype=precision)
            assert_same_bits(model(IDS), loaded(IDS))
    loaded = GPT2.from_state_dict(others, config=config, dtype=precision)
    assert_same_bits(first.with_weights(others)(IDS), loaded(IDS))
    assert_same_bits(first(IDS), before)


def test_a_rounded_model_keeps_only_its_vectors_exact(small_model, small_weights):
    model = small_model(dtype="int8")
    for name, array in model.weights(["*.bias", "wpe.weight"]).items():
        assert_same_bits(array, small_weights[name])
    with pytest.raises(ValueError, match=f"'{MATRIX}' only rounded to int8; load it"):
        model.weights(MATRIX)
    with pytest.raises(ValueError, match=f"'{MATRIX}' only rounded to int8; give that too"):
        model.with_weights({"h.1.ln_2.bias": np.zeros(SMALL.emb_dim)})


def test_it_shares_the_tokenizer_and_hooks_and_outlives_the_first(tiny_folder, tmp_path):
    first, calls = GPT2.from_pretrained(tiny_folder), []
    new = {name: -array for name, array in first.weights("h.1.mlp.*").items()}
    weights = first.weights()
    weights.update(new)
    expected = GPT2.from_state_dict(weights, config=first.config)
    edited = first.with_weights(new)
    first.with_hooks({"final_norm": lambda *_: calls.append(1)}).with_weights(new)(IDS)
    assert calls == [1] and edited.tokenizer is first.tokenizer
    assert edited.origin.source == f"{first.origin.source} (edited)"
    with pytest.raises(ValueError, match="another model"):
        edited.feed([first.session(IDS)], [IDS])
    del first
    gc.collect()
    for array in new.values():
        array[...] = 0
    assert edited.generate("The cat", 9) == expected.generate("The cat", 9)
    assert_same_bits(
        *(model.gradients(IDS, "*", {1: 1})["blocks.0.q"] for model in (edited, expected))
    )
    _, saved = load_weights(edited.save(tmp_path / "edited"))
    for name, array in expected.weights().items():
        assert_same_bits(saved[name], array)


def test_both_models_draft_their_own_tokens(small_model, small_weights, monkeypatch):
    first, new = small_model(), {MATRIX: -small_weights[MATRIX]}
    models = first, first.with_weights(new)
    monkeypatch.setenv("GPTKERN_DRAFT", "0")
    plain = [model.generate_ids([IDS], 30, stop_at_eos=False) for model in models]
    monkeypatch.setenv("GPTKERN_DRAFT", "1")
    assert [model.generate_ids([IDS], 30, stop_at_eos=False) for model in models] == plain
    assert plain[0] != plain[1]


@pytest.mark.parametrize(
    ("weights", "error", "message"),
    [
        ([MATRIX], TypeError, "must be {name: array}"),
        ({0: 1}, TypeError, "a weight's name"),
        ({"h.2.ln_1.bias": np.zeros(38)}, ValueError, "no weight 'h.2.ln_1.bias'"),
        ({"lm_head.weight": np.zeros((211, 38))}, ValueError, "its head is 'wte.weight'"),
        ({MATRIX: np.zeros((152, 38))}, ValueError, r"should have \(38, 152\)"),
        ({"ln_f.bias": np.zeros(37)}, ValueError, r"should have \(38,\)"),
        ({"ln_f.bias": np.full(38, np.nan)}, ValueError, "NaN"),
        ({"ln_f.bias": np.full(38, 1e300)}, ValueError, "infinite"),
        ({"ln_f.bias": ["a"] * 38}, TypeError, "real numbers"),
    ],
)
def test_bad_weights(weights, error, message):
    with pytest.raises(error, match=message):
        GPT2.random(CONFIGS["tied"]).with_weights(weights)


def test_only_on_the_cpu(small_model, device):
    model = small_model(device=device)
    if device == "cpu":
        assert_same_bits(model.with_weights({})(IDS), model(IDS))
    else:
        with pytest.raises(ValueError, match="only on the CPU"):
            model.with_weights({})
