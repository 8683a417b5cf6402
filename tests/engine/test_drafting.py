"""Drafting guesses tokens with an int8 copy of the blocks. It must never change one."""

import dataclasses

import numpy as np
import pytest
from engine_tools import SMALL, random_rows, start

from gptkern import GPT2

SAMPLING = [
    {},
    {"temperature": 1.5, "seed": 1},
    {"temperature": 1, "top_k": 3, "seed": 2},
    {"temperature": 2, "top_k": 40, "top_p": 0.8, "seed": 3},
]


@pytest.fixture(params=["float32", "int16", "bfloat16"])
def jumpy_model(request, small_weights):
    """Its logits come in close groups, which int8 cannot tell apart: many guesses are wrong."""
    head = small_weights["lm_head.weight"]
    weights = small_weights | {
        "lm_head.weight": 100 * head[np.arange(len(head)) % 5] + head,
        "wpe.weight": 20 * small_weights["wpe.weight"],  # or it soon repeats one token
    }
    return GPT2.from_state_dict(weights, config=SMALL, dtype=request.param)


@pytest.fixture
def with_and_without(monkeypatch):
    def results(call):
        found = []
        for setting in ("1", "0"):
            monkeypatch.setenv("GPTKERN_DRAFT", setting)
            found.append(call())
        return found

    return results


def tokens_each_step(model, prompt, count, temperature=0):
    generation = start(model, [prompt], count, temperature=temperature)
    return [len(news) for news in iter(generation.advance, [])]


@pytest.mark.parametrize("options", SAMPLING, ids=str)
@pytest.mark.parametrize("lengths", [[1], [60, 3], [125, 1, 139, 140], [2, 9] * 3], ids=str)
def test_tokens_are_those_of_plain_steps(lengths, options, jumpy_model, with_and_without):
    prompts = random_rows(SMALL, lengths)
    drafted, plain = with_and_without(lambda: jumpy_model.generate_ids(prompts, 24, **options))
    assert drafted == plain


@pytest.mark.parametrize("count", [1, 2, 3, 9, 10])
def test_a_round_stops_at_the_count(count, small_model, with_and_without):
    model = small_model()
    drafted, plain = with_and_without(lambda: model.generate_ids([[5]], count, **SAMPLING[1]))
    assert drafted == plain
    assert len(drafted[0]) == count


def test_right_guesses_give_eight_tokens_at_once(small_model, with_and_without):
    model = small_model()
    drafted, plain = with_and_without(lambda: tokens_each_step(model, [5], 139))
    assert plain == [1] * 139
    assert sum(drafted) == 139
    assert max(drafted) == 8


def test_wrong_guesses_end_a_round(jumpy_model, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", "1")
    rounds = tokens_each_step(jumpy_model, [5], 139)[1:-2]
    assert 1 < np.mean(rounds) < 6, rounds


@pytest.mark.large
def test_the_end_of_text_and_stop_strings_cut_a_round_short(write_checkpoint, with_and_without):
    model = GPT2.from_pretrained(write_checkpoint(dataclasses.replace(SMALL, vocab_size=300)))
    options = {"temperature": 3, "stop": [" the", "ing"]}
    drafted, plain = with_and_without(
        lambda: [model.generate(["a", "b"], 100, seed=[n, 99 - n], **options) for n in range(20)]
    )
    assert drafted == plain


def test_drafts_of_two_streams_do_not_mix(write_checkpoint, with_and_without):
    model = GPT2.from_pretrained(write_checkpoint(dataclasses.replace(SMALL, vocab_size=300)))

    def in_turn():
        streams = [model.stream(text, 30, stop_at_eos=False) for text in ("a cat", "the mat")]
        return list(zip(*streams, strict=False))

    drafted, plain = with_and_without(in_turn)
    assert drafted == plain


def test_only_a_long_generation_makes_the_copy(small_model, monkeypatch):
    monkeypatch.delenv("GPTKERN_DRAFT", raising=False)
    assert max(tokens_each_step(small_model(), [5], 50)) == 1
    assert max(tokens_each_step(small_model(), [5], 100)) > 1


def test_int8_has_nothing_rougher_to_draft_with(small_model, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", "1")
    assert tokens_each_step(small_model(dtype="int8"), [5], 20) == [1] * 20


def test_an_unknown_setting_is_refused(small_model, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", "perhaps")
    with pytest.raises(ValueError, match="GPTKERN_DRAFT must be 0, 1 or unset"):
        small_model().generate_ids([[5]], 2)


@pytest.mark.large
@pytest.mark.parametrize("options", [{}, {"temperature": 1, "top_k": 50, "seed": 0}], ids=str)
def test_gpt2_writes_the_same_text(options, real_model, with_and_without):
    drafted, plain = with_and_without(lambda: real_model.generate("In 1905, the", 48, **options))
    assert drafted == plain


@pytest.mark.large
def test_most_of_gpt2s_sampled_guesses_are_right(real_model, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", "1")
    assert np.mean(tokens_each_step(real_model, [464], 97, temperature=1)) > 5
