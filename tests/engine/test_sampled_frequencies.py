import dataclasses
import math

import numpy as np
import pytest
from engine_tools import DTYPES, SMALL, adjusted, random_rows
from rounding import FLOAT32

from gptkern import GPT2, reference

MICRO = dataclasses.replace(SMALL, vocab_size=37, context_length=4, emb_dim=8, n_layers=1)
PROMPT = [3]
OPTIONS = [
    {"temperature": 1},
    {"temperature": 0.5},
    {"temperature": 2.5},
    {"temperature": 1, "top_k": 5},
    {"temperature": 1, "top_k": 10**6},
    {"temperature": 1, "top_p": 0.7},
    {"temperature": 2, "top_k": 12, "top_p": 0.8},
]
BIAS = {0: 2.0, 3: 4.0, 4: -np.inf}
MORE_OPTIONS = [
    {"temperature": 1.5, "min_p": 0.2},
    {"temperature": 2, "top_k": 20, "top_p": 0.9, "min_p": 0.3},
    {"temperature": 1, "logit_bias": BIAS, "repetition_penalty": 1.6},
    {"temperature": 2, "top_p": 0.9, "min_p": 0.1, "logit_bias": BIAS, "no_repeat_ngram_size": 1},
]


def distribution(logits, temperature, top_k=None, top_p=None, min_p=0, **penalties):
    logits = adjusted(logits, PROMPT, 0, None, **penalties)
    order = np.argsort(-logits, kind="stable")[:top_k]
    chances = reference.softmax(logits[order].astype(np.float64) / temperature)
    if top_p is not None:
        chances[np.cumsum(chances) - chances >= top_p] = 0
    chances[chances < min_p * chances.max()] = 0
    result = np.zeros(len(logits))
    result[order] = chances / chances.sum()
    return result


def fits(draws, chances):
    """Pearson's chi-squared test. A right sampler fails it for 3 sets of seeds in 100,000."""
    if not chances[draws].all():
        return False
    order = np.argsort(-chances, kind="stable")
    expected, observed = (
        len(draws) * chances[order],
        np.bincount(draws, minlength=len(order))[order],
    )
    # Rare tokens are pooled, some 20 expected draws to a bin.
    bins = np.minimum(np.cumsum(expected) - expected, len(draws) - 20) // 20
    _, bins = np.unique(bins, return_inverse=True)
    expected, observed = np.bincount(bins, expected), np.bincount(bins, observed)
    expected, observed = expected[expected > 0], observed[expected > 0]
    freedom = len(expected) - 1
    assert freedom >= 1
    # Wilson and Hilferty's quantile, four standard deviations out.
    limit = freedom * (1 - 2 / (9 * freedom) + 4 * math.sqrt(2 / (9 * freedom))) ** 3
    return np.sum(np.square(observed - expected) / expected) <= limit


def draw(model, count, steps=1, **options):
    rows = model.generate_ids([PROMPT] * count, steps, seed=list(range(count)), **options)
    return np.array(rows)


def pair(make_weights, config, **options):
    weights = make_weights(config)
    logits = reference.GPT2(config, weights)(PROMPT)
    weights["lm_head.weight"] *= 1.5 / logits.std()
    return GPT2.from_state_dict(weights, config=config, **options), reference.GPT2(config, weights)


@pytest.mark.parametrize("options", OPTIONS + MORE_OPTIONS, ids=str)
@pytest.mark.parametrize(
    ("vocab_size", "count"),
    [
        (37, 400),
        pytest.param(37, 100000, marks=pytest.mark.large),
        pytest.param(50257, 3000, marks=pytest.mark.large),
    ],
)
def test_frequencies_follow_the_oracle(vocab_size, count, options, make_weights, device):
    config = dataclasses.replace(MICRO, vocab_size=vocab_size)
    model, oracle = pair(make_weights, config, device=device)
    assert fits(draw(model, count, **options)[:, 0], distribution(oracle(PROMPT)[-1], **options))


@pytest.mark.large
def test_the_statistic_tells_nearby_options_apart(make_weights):
    model, oracle = pair(make_weights, MICRO)
    options = OPTIONS[-1]
    draws = draw(model, 100000, **options)[:, 0]
    for change in [{"temperature": 1.7}, {"top_k": 16}, {"top_p": 0.7}, {"top_p": 0.9}]:
        assert not fits(draws, distribution(oracle(PROMPT)[-1], **options | change))


@pytest.mark.large
def test_the_statistic_tells_nearby_penalties_apart(make_weights):
    model, oracle = pair(make_weights, MICRO)
    options = MORE_OPTIONS[2] | {"min_p": 0.05}
    draws = draw(model, 100000, **options)[:, 0]
    assert fits(draws, distribution(oracle(PROMPT)[-1], **options))
    for change in [{"repetition_penalty": 1.4}, {"min_p": 0.03}]:
        assert not fits(draws, distribution(oracle(PROMPT)[-1], **options | change))


@pytest.mark.large
def test_the_samples_of_one_seed_are_independent(make_weights):
    model, oracle = pair(make_weights, MICRO)
    chances = distribution(oracle(PROMPT)[-1], temperature=2)
    draws = np.reshape(model.generate_ids([PROMPT], 1, n=40000, temperature=2, seed=0), (-1, 2))
    assert fits(draws @ [37, 1], np.outer(chances, chances).ravel())


@pytest.mark.large
@pytest.mark.parametrize("use_cache", [True, False])
def test_each_step_draws_afresh(use_cache, make_weights, device):
    model, oracle = pair(make_weights, MICRO, device=device)
    options = {"temperature": 2, "top_k": 6}
    first = distribution(oracle(PROMPT)[-1], **options)
    second = [distribution(oracle([*PROMPT, token])[-1], **options) for token in range(37)]
    draws = draw(model, 5000, steps=2, use_cache=use_cache, **options)
    assert fits(draws @ [37, 1], (first[:, None] * second).ravel())


def test_top_p_keeps_the_token_that_crosses_it(make_weights, device):
    model, oracle = pair(make_weights, MICRO, device=device)
    chances = distribution(oracle(PROMPT)[-1], temperature=3)
    order = np.argsort(-chances)
    two = chances[order[:2]].sum()
    for top_p, kept in [(1e-9, 1), (two - 1e-3, 2), (two + 1e-3, 3)]:
        assert set(draw(model, 60, temperature=3, top_p=top_p)[:, 0]) == set(order[:kept])


@pytest.mark.parametrize("options", [{"top_k": 4}, {"top_p": 3.5 / 37}], ids=str)
def test_among_equal_logits_the_lowest_ids_are_kept(options, make_weights, device):
    weights = make_weights(MICRO)
    weights["lm_head.weight"][...] = 0
    model = GPT2.from_state_dict(weights, config=MICRO, device=device)
    assert set(draw(model, 60, temperature=1, **options)[:, 0]) == {0, 1, 2, 3}


@pytest.mark.parametrize("temperature", [1e-6, 1e-30, 1e-44])
@pytest.mark.parametrize("options", [{}, {"top_k": 5}, {"top_p": 0.9}], ids=str)
def test_a_vanishing_temperature_is_greedy(temperature, options, make_weights, device):
    model, oracle = pair(make_weights, MICRO, device=device)
    draws = draw(model, 5, temperature=temperature, **options)
    assert set(draws[:, 0]) == {oracle(PROMPT)[-1].argmax()}


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("options", [OPTIONS[0], OPTIONS[3], OPTIONS[5], OPTIONS[6]], ids=str)
def test_a_seed_gives_its_tokens_whatever_the_threads_batch_or_loop(
    options, precision, small_model
):
    prompts, seeds = random_rows(SMALL, [1, 4, 2, 9, 3] * 3), [*range(14), 2**64 - 1]
    model = small_model(dtype=precision, threads=1)
    alone = [
        model.generate_ids([prompt], 6, seed=seed, **options)[0]
        for prompt, seed in zip(prompts, seeds, strict=True)
    ]
    for threads, use_cache in [(1, False), (2, True), (5, True)]:
        model = small_model(dtype=precision, threads=threads)
        assert model.generate_ids(prompts, 6, seed=seeds, use_cache=use_cache, **options) == alone


def test_a_seed_repeats_and_seeds_differ(small_model, dtype, device):
    model = small_model(dtype=dtype, device=device)
    first, again, other = model.generate_ids([PROMPT] * 3, 6, temperature=3, seed=[1, 1, 2])
    assert first == again != other


def test_a_seed_mostly_draws_the_same_token_in_any_type_on_any_device(make_weights, dtype, device):
    config = dataclasses.replace(MICRO, vocab_size=500, emb_dim=64)
    model, _ = pair(make_weights, config, dtype=dtype, device=device)
    exact, _ = pair(make_weights, config)
    assert np.mean(draw(model, 100, temperature=2) == draw(exact, 100, temperature=2)) >= 0.9


def test_each_token_is_the_gumbel_max(small_model, small_oracle, assert_won, device):
    prompt = [4, 0, 210]
    (new,) = small_model(device=device).generate_ids([prompt], 12, temperature=1, seed=2**64 - 1)
    logits = small_oracle(prompt + new)[len(prompt) - 1 : -1]
    assert_won(logits, prompt, new, 2**64 - 1, slack=FLOAT32 * logits.std())


def test_one_seed_gives_other_prompts_other_draws(make_weights, device):
    weights = make_weights(MICRO)
    weights["lm_head.weight"][...] = 0
    model = GPT2.from_state_dict(weights, config=MICRO, device=device)
    prompts = [[first, second] for first in range(20) for second in range(20)]
    draws = np.array(model.generate_ids(prompts, 1, temperature=1, seed=0))
    assert fits(draws[:, 0], np.full(37, 1 / 37))
