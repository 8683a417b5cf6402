"""Picking a token reads a rough copy of the head first. It must pick what the full head would."""

import dataclasses

import numpy as np
import pytest
from engine_tools import DTYPES, SMALL, adjusted, counted, logits_behind, random_rows

from gptkern import GPT2

CONFIG = dataclasses.replace(SMALL, vocab_size=1031, emb_dim=80, n_layers=1)
HEADS = [
    "random",
    "tied_rows",
    "all_tied",
    "zeros",
    "closer_than_int8_can_tell",
    "closer_than_float32_can_tell",
    "far_below_zero",
    "uneven_rows",
    "uneven_channels",
    "constant_input",
    "tiny",
    "huge",
]


def awkward(weights, kind):
    random = np.random.default_rng(1)
    head, scale, shift = (weights[name] for name in ("lm_head.weight", "ln_f.weight", "ln_f.bias"))
    copies = head[random.integers(40, size=len(head))]
    match kind:
        case "tied_rows":
            head = copies
        case "all_tied":
            head = np.broadcast_to(head[0], head.shape)
        case "zeros":
            head = 0 * head
        case "closer_than_int8_can_tell":
            head = copies + 3e-3 * head
        case "closer_than_float32_can_tell":
            head = head[0] + 1e-7 * head
        case "far_below_zero":
            head, shift = head - 3, shift + 3
        case "uneven_rows":
            head = head * np.exp(random.normal(0, 2, (len(head), 1)))
        case "uneven_channels":
            scale = (
                scale * np.exp(random.normal(0, 3, len(scale))) * (np.arange(len(scale)) % 9 > 0)
            )
        case "constant_input":
            scale = 0 * scale
        case "tiny":
            head = head * 1e-25  # the squares in a norm underflow
        case "huge":
            head = head * 1e25  # and here they overflow
    changed = {"lm_head.weight": head, "ln_f.weight": scale, "ln_f.bias": shift}
    return weights | {name: np.array(value, np.float32) for name, value in changed.items()}


@pytest.fixture(scope="module")
def weights(make_weights):
    return make_weights(CONFIG)


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("kind", HEADS)
def test_greedy_picks_the_full_heads_first_maximum(kind, precision, weights):
    model = GPT2.from_state_dict(awkward(weights, kind), config=CONFIG, dtype=precision)
    prompts = random_rows(CONFIG, [1, 2, 3, 4] * 5)
    rows = model.generate_ids(prompts, 8)
    for prompt, new in zip(prompts, rows, strict=True):
        assert new == logits_behind(model, prompt, new).argmax(axis=-1).tolist()
    for count in (1, 2, 5):
        assert model.generate_ids(prompts[:count], 8) == rows[:count]
        assert model.generate_ids(prompts[:count], 8, temperature=1, top_k=1) == rows[:count]


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("kind", HEADS)
def test_top_k_draws_from_the_full_heads_top_k(kind, precision, weights):
    model = GPT2.from_state_dict(awkward(weights, kind), config=CONFIG, dtype=precision)
    options = {"temperature": 1e35, "top_k": 4}  # so hot that all four are equally likely
    for prompt in random_rows(CONFIG, [1, 2]):
        best = np.argsort(-model(prompt)[-1], kind="stable")[:4]
        alone = [model.generate_ids([prompt], 1, seed=seed, **options)[0] for seed in range(40)]
        assert set(np.ravel(alone)) == set(best)
        assert model.generate_ids([prompt] * 40, 1, seed=list(range(40)), **options) == alone


@pytest.mark.parametrize("precision", ["float32", "int16", "bfloat16"])
@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.parametrize("penalty", [0.99, 1.000001, 1.3])
def test_with_penalties_it_still_picks_as_the_full_head(penalty, kind, precision, weights):
    model = GPT2.from_state_dict(awkward(weights, kind), config=CONFIG, dtype=precision)
    bias = dict.fromkeys(range(64, 96), -np.inf) | {5: 0.5, 700: 1e-3, 1030: -1.0}
    options = {"repetition_penalty": penalty, "logit_bias": bias}
    for prompt in random_rows(CONFIG, [1, 100]):
        (new,) = model.generate_ids([prompt], 8, **options)
        for step, logits in enumerate(logits_behind(model, prompt, new)):
            assert (
                new[step] == adjusted(logits, prompt + new[:step], step, None, **options).argmax()
            )
    with_top_k = model.generate_ids([prompt], 8, temperature=1e35, top_k=3, seed=0, **options)[0]
    for step, logits in enumerate(logits_behind(model, prompt, with_top_k)):
        changed = adjusted(logits, prompt + with_top_k[:step], step, None, **options)
        assert with_top_k[step] in np.argsort(-changed, kind="stable")[:3]


@pytest.mark.parametrize("precision", ["float32", "int16", "bfloat16"])
@pytest.mark.parametrize("level", [-100, 100])
@pytest.mark.parametrize("scale", [0, 9], ids=["in a rounded channel", "in an exact channel"])
@pytest.mark.parametrize("penalty", [0.99, 1.01])
def test_a_penalty_counts_what_all_logits_have_in_common(penalty, scale, level, precision, weights):
    """GPT-2's lie near -100. That cancels out of a comparison, but not out of a penalty."""
    raised = {name: weight.copy() for name, weight in weights.items()}
    raised["ln_f.weight"][0], raised["ln_f.bias"][0] = scale, 100
    raised["lm_head.weight"][:, 0] = level / 100
    model = GPT2.from_state_dict(raised, config=CONFIG, dtype=precision)
    for prompt in random_rows(CONFIG, [100] * 4):
        (new,) = model.generate_ids([prompt], 30, repetition_penalty=penalty)
        for step, logits in enumerate(logits_behind(model, prompt, new)):
            changed = adjusted(logits, prompt + new[:step], step, None, repetition_penalty=penalty)
            assert new[step] == changed.argmax()


@pytest.mark.parametrize("precision", ["float32", "int16", "bfloat16"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 1, "top_k": 3, "seed": 0},
        {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2},
    ],
    ids=str,
)
def test_the_shortlist_is_what_picks(options, precision, weights):
    model = GPT2.from_state_dict(weights, config=CONFIG, dtype=precision)
    assert counted(model, lambda: model.generate_ids([[1]], 8, **options))["shortlisted_picks"] == 8
    assert (
        counted(model, lambda: model.generate_ids([[1]], 8, temperature=1))["shortlisted_picks"]
        == 0
    )


def test_ties_go_to_the_lowest_id(weights, dtype, device):
    tied = awkward(weights, "tied_rows")
    _, first_copies = np.unique(tied["lm_head.weight"], axis=0, return_index=True)
    model = GPT2.from_state_dict(tied, config=CONFIG, dtype=dtype, device=device)
    for prompts in ([[1]], random_rows(CONFIG, [1] * 9)):
        assert np.isin(model.generate_ids(prompts, 3), first_copies).all()


def test_an_input_of_nan_is_an_error_that_spares_later_calls(weights, dtype, device):
    broken = {name: weight.copy() for name, weight in weights.items()}
    broken["wpe.weight"][2, :2] = 3e38  # their sum overflows in the first norm
    model = GPT2.from_state_dict(broken, config=CONFIG, dtype=dtype, device=device)
    prompts = [[1, 1, 7], [3, 4]]
    assert np.isnan(model(prompts[0])[-1]).all()
    for options in [{"temperature": 0}, {}, {"top_k": 5}, {"top_p": 0.5}]:
        with pytest.raises(ValueError, match="logits are NaN"):
            model.generate_ids(prompts, 1, **{"temperature": 1} | options)
    assert model.generate_ids(prompts[1:], 1) == [[model(prompts[1])[-1].argmax()]]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_first_infinite_logit_is_picked(precision, weights, device):
    steep = {name: weight.copy() for name, weight in weights.items()}
    steep["ln_f.bias"][50] = 1e25
    steep["lm_head.weight"][:, 50] = 0
    steep["lm_head.weight"][[5, 500, 900, 901], 50] = [-1e20, 1e20, 1e20, -1e20]
    model = GPT2.from_state_dict(steep, config=CONFIG, dtype=precision, device=device)
    assert model([1])[0, [5, 500, 900]].tolist() == [-np.inf, np.inf, np.inf]
    assert model.generate_ids([[1]], 2) == [[500, 500]]
