"""Penalties, bans, beams, samples and details, against plain NumPy over the model's own logits."""

import dataclasses
import timeit
from functools import partial

import numpy as np
import pytest
from engine_tools import (
    DTYPES,
    SMALL,
    adjusted,
    counted,
    errors_behind,
    log_softmax,
    logits_behind,
    random_rows,
    start,
    window,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from rounding import FLOAT32

from gptkern import GPT2, reference

EOS = 3
CONFIG = dataclasses.replace(SMALL, eos_id=EOS)
FEW = dataclasses.replace(CONFIG, vocab_size=7, context_length=16, emb_dim=8, n_layers=1)
PENALTIES = st.fixed_dictionaries(
    {},
    optional={
        "repetition_penalty": st.sampled_from([0.5, 1.1, 3.0]),
        "no_repeat_ngram_size": st.integers(0, 3),
        "min_new_tokens": st.integers(0, 9),
        "logit_bias": st.dictionaries(
            st.sampled_from([0, EOS, 31, 32, 210]), st.sampled_from([-np.inf, -1.0, 2.0, 5.0])
        ),
    },
)
EVERYTHING = {
    "repetition_penalty": 1.5,
    "no_repeat_ngram_size": 2,
    "logit_bias": {9: 2.0, 1: -np.inf},
}
quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module", params=DTYPES)
def model(request, small_weights):
    return GPT2.from_state_dict(small_weights, config=CONFIG, dtype=request.param)


@pytest.fixture(scope="module")
def wordy(make_weights, tiny_folder):
    config = dataclasses.replace(FEW, vocab_size=300)
    return GPT2.from_state_dict(make_weights(config), config=config, tokenizer=tiny_folder)


def greedy(model, prompt, count, keep=None, **options):
    ids = list(prompt)
    for step in range(count):
        logits = model(window(ids, model.config, keep))[-1]
        token = int(adjusted(logits, ids, step, EOS, **options).argmax())
        if token == EOS:
            break
        ids.append(token)
    return ids[len(prompt) :]


def beam_search(model, prompt, count, num_beams, length_penalty=1.0, **options):
    """Every finished beam's score and tokens, best first."""
    running, finished = [(0.0, [])], []
    for step in range(count):
        candidates = []
        for score, new in running:
            logprobs = log_softmax(model(window(prompt + new, model.config))[-1])
            logprobs = adjusted(logprobs, prompt + new, step, EOS, **options)
            candidates += [
                (score + p, [*new, id_]) for id_, p in enumerate(logprobs) if p > -np.inf
            ]
        candidates.sort(key=lambda candidate: -candidate[0])
        divisor, last = (step + 1) ** length_penalty, step + 1 == count
        finished += [
            (score / divisor, [id_ for id_ in new if id_ != EOS])
            for score, new in candidates[:num_beams]
            if new[-1] == EOS or last
        ]
        finished = sorted(finished, key=lambda beam: -beam[0])[:num_beams]
        running = [one for one in candidates if one[1][-1] != EOS][:num_beams]
        if not running or (
            len(finished) == num_beams and running[0][0] / divisor <= finished[-1][0]
        ):
            break
    return [new for _, new in finished]


@quick
@given(
    PENALTIES,
    st.lists(st.sampled_from([1, 5, 60, 135, 150]), min_size=1, max_size=5),
    st.sampled_from([None, 30]),
    st.sampled_from(["0", "1"]),
    st.booleans(),
)
def test_greedy_picks_the_largest_adjusted_logit(model, options, lengths, keep, draft, use_cache):
    prompts = random_rows(CONFIG, lengths)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPTKERN_DRAFT", draft)
        found = model.generate_ids(prompts, 12, keep=keep, use_cache=use_cache, **options)
    assert found == [greedy(model, prompt, 12, keep, **options) for prompt in prompts]


@quick
@given(PENALTIES, st.integers(2, 5), st.sampled_from([-1.0, 0.0, 1.0, 2.0]), st.booleans())
def test_beams_are_those_of_a_plain_search(model, options, num_beams, length_penalty, use_cache):
    prompts = random_rows(CONFIG, [2, 62, 137])
    options = options | {"num_beams": num_beams, "length_penalty": length_penalty}
    found = model.generate_ids(prompts, 6, n=num_beams, use_cache=use_cache, **options)
    assert found == [beam_search(model, prompt, 6, **options) for prompt in prompts]


@quick
@given(
    st.sampled_from(
        [{"repetition_penalty": 3.0}, *({"no_repeat_ngram_size": n} for n in (2, 4, 70))]
    ),
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from([-150, -9, 1, 60, 200])), min_size=8),
)
def test_forks_of_a_long_session_are_penalised_for_their_own_ids(wordy, options, moves):
    random, sessions = np.random.default_rng(0), [(wordy.session([0], keep=4), [0])]
    for which, count in moves:
        session, ids = sessions[which % len(sessions)]
        if which == 3:
            sessions.append((session := session.fork(), ids := list(ids)))
        if count < 0:
            session.rewind(count := min(-count, len(ids) - 1))
            del ids[len(ids) - count :]
        else:
            # Few ids at a time, so that runs repeat, and each stretch has ids that others lack.
            ids += (row := (random.integers(4, 200) + random.integers(3, size=count)).tolist())
            session.feed(row)
        bias = {"logit_bias": dict.fromkeys(ids[-400::7], 4.0)}
        expected = greedy(wordy, ids, 3, 4, **options, **bias)
        assert session.generate(3, details=True, **options, **bias).ids == expected
        ids += expected
    assert all(session.ids == tuple(ids) for session, ids in sessions)


@pytest.mark.parametrize(
    "options", [{}, {"repetition_penalty": 2}, {"no_repeat_ngram_size": 3}], ids=str
)
def test_a_turn_takes_no_longer_after_a_long_past(wordy, options):
    def seconds(length):
        session = wordy.session(np.arange(length) % 50 + 4, keep=4)
        turn = partial(session.generate, 4, stop_at_eos=False, **options)
        return min(timeit.repeat(turn, number=1, repeat=20))

    assert seconds(500_000) < 5 * seconds(500)  # a walk over the past takes a hundred times as long


def test_options_follow_the_oracle_on_every_device(small_weights, dtype, device):
    weights = dict(small_weights)
    # Logits far below zero, as GPT-2's are: a penalty then depends on what they have in common.
    weights["ln_f.bias"] = np.append(20, weights["ln_f.bias"][1:])
    weights["ln_f.weight"] = np.append(0, weights["ln_f.weight"][1:])
    weights["lm_head.weight"] = np.insert(weights["lm_head.weight"][:, 1:], 0, -5, axis=1)
    model = GPT2.from_state_dict(weights, config=CONFIG, dtype=dtype, device=device)
    options = EVERYTHING | {"repetition_penalty": 0.9, "min_new_tokens": 5}
    prompts = random_rows(CONFIG, [3, 6])
    for prompt, new in zip(
        prompts, model.generate_ids(prompts, 5, details=True, **options), strict=True
    ):
        oracle = reference.GPT2(CONFIG, weights)
        logits = logits_behind(oracle, prompt, new.ids)
        allowed = errors_behind(oracle, dtype, prompt, new.ids)
        assert len(new.ids) == 5
        for step, (row, token) in enumerate(zip(logits, new.ids, strict=True)):
            changed = adjusted(row, prompt + new.ids[:step], step, EOS, **options)
            assert changed.max() - changed[token] <= allowed[step]
            assert abs(new.logprobs[step] - log_softmax(row)[token]) <= allowed[step]


def test_beams_follow_the_oracle_on_every_device(make_weights, device):
    weights = make_weights(FEW)
    model = GPT2.from_state_dict(weights, config=FEW, device=device)
    options = {"num_beams": 3, "no_repeat_ngram_size": 2}
    expected = beam_search(reference.GPT2(FEW, weights), [1, 2], 5, **options)
    assert model.generate_ids([[1, 2]], 5, n=3, **options) == [expected]


def test_bans_end_when_there_are_enough_new_tokens(make_weights, device):
    model = GPT2.from_state_dict(make_weights(FEW), config=FEW, device=device)
    for options in (
        {},
        {"temperature": 1, "top_p": 0.5},
        {"temperature": 1, "top_k": 2},
        {"num_beams": 2},
    ):
        (new,) = model.generate_ids([[1]], 9, min_new_tokens=4, logit_bias={EOS: 1e3}, **options)
        assert len(new) == 4


@pytest.mark.parametrize("options", [{}, {"temperature": 1}, {"num_beams": 2}], ids=str)
@pytest.mark.parametrize("draft", ["0", "1"])
def test_with_every_token_banned_comes_an_error(options, draft, make_weights, device, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", draft)
    model = GPT2.from_state_dict(make_weights(FEW), config=FEW, device=device)
    options = options | {"no_repeat_ngram_size": 1, "min_new_tokens": 9}
    assert sorted(model.generate_ids([[0]], 5, **options)[0]) == [1, 2, 4, 5, 6]
    with pytest.raises(ValueError, match="every token is banned"):
        model.generate_ids([[0]], 6, **options)


def test_a_round_of_drafts_gives_its_tokens_before_a_ban_ends_it(make_weights, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", "1")
    model = GPT2.from_state_dict(make_weights(FEW), config=FEW)
    generation, tokens = start(model, [[0]], 8, no_repeat_ngram_size=1), []
    with pytest.raises(ValueError, match="every token is banned"):
        while True:
            tokens += [token for _, token in generation.advance()]
    assert sorted(tokens) == [1, 2, 3, 4, 5, 6]


def test_too_few_possible_beams_are_an_error(make_weights):
    with pytest.raises(ValueError, match="fewer than n different continuations"):
        GPT2.from_state_dict(make_weights(FEW), config=FEW).generate_ids([[0]], 1, num_beams=9, n=9)


@pytest.mark.parametrize("draft", ["0", "1"])
@pytest.mark.parametrize("options", [{}, {"temperature": 2, "top_k": 9, "seed": 0}], ids=str)
def test_details_have_the_bits_of_scoring(model, options, draft, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", draft)
    options, prompts = options | EVERYTHING, random_rows(CONFIG, [4, 70])
    found = model.generate_ids(prompts, 20, details=True, **options)
    assert [one.ids for one in found] == model.generate_ids(prompts, 20, **options)
    for prompt, one in zip(prompts, found, strict=True):
        (score,) = model.score_ids([prompt + one.ids])
        assert one.logprobs == score.logprobs[len(prompt) - 1 :].tolist()
        assert (one.text, one.finish_reason) == (None, "length" if len(one.ids) == 20 else "eos")


def test_a_beams_logprobs_are_the_models_own(model):
    for one in model.generate_ids([[5, 6]], 6, num_beams=3, n=3, details=True, **EVERYTHING)[0]:
        expected = model.score_ids([[5, 6, *one.ids]])[0].logprobs[1:]
        np.testing.assert_allclose(one.logprobs, expected, atol=1e-5)


@pytest.mark.parametrize("n", [1, 3, 60])  # the last is more than run side by side
def test_samples_differ_and_do_not_depend_on_their_number(model, n):
    prompts, options = (
        random_rows(CONFIG, [1, 64, 145]),
        {"temperature": 3, "seed": 7, "min_new_tokens": 4},
    )
    found = model.generate_ids(prompts, 4, n=n, **options)
    assert [len({tuple(new) for new in samples}) for samples in found] == [n] * 3
    assert [samples[0] for samples in found] == model.generate_ids(prompts, 4, **options)
    few = model.generate_ids(prompts, 4, n=min(n, 5), use_cache=False, **options)
    assert [samples[:5] for samples in found] == few


def test_samples_share_their_prompt_on_every_device(small_model, small_oracle, assert_won, device):
    model, options = small_model(device=device), {"temperature": 1, "seed": 5}
    ((first, second),) = model.generate_ids([[4, 0, 210]], 4, n=2, **options)
    logits = logits_behind(small_oracle, [4, 0, 210], first)
    assert_won(logits, [4, 0, 210], first, 5, slack=FLOAT32 * logits.std())
    assert second != first


@pytest.mark.parametrize(
    ("options", "rows"),
    [({"n": 8, "temperature": 1}, 100 + 8 * 3), ({"num_beams": 4}, 100 + 4 * 2)],
)
def test_the_prompt_is_read_once(options, rows, small_model):
    model, prompts = small_model(), random_rows(SMALL, [100])
    assert counted(model, lambda: model.generate_ids(prompts, 3, **options))["rows_run"] == rows


def test_with_keep_the_window_is_read_again_only_when_it_moves(small_model, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", "0")
    model, prompts = small_model(), random_rows(SMALL, [140])
    done = counted(model, lambda: model.generate_ids(prompts, 81, keep=70))
    assert done["rows_run"] == 140 + 80 + 2 * 69


@pytest.mark.parametrize("options", [{}, {"temperature": 1}, {"num_beams": 2}], ids=str)
def test_no_new_tokens_are_empty_results(options, small_model):
    assert small_model().generate_ids([[1], [2]], 0, n=1, **options) == [[[]], [[]]]
    assert small_model().generate_ids([], 3, n=1, **options) == []
