import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gptkern import reference
from gptkern._inference.scoring.windows import plan_windows

LONG = "The cat sat on the mat, and the dog sat on the cat. " * 5


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(0, 60), st.integers(1, 12), st.integers(1, 12))
def test_each_token_is_scored_by_the_first_window_that_predicts_it(n_ids, context, stride):
    stride = min(stride, context)
    start_for = {}
    for start, length, scored in plan_windows(n_ids, context, stride).tolist():
        assert 1 <= scored <= length <= context
        for target in range(start + length - scored + 1, start + length + 1):
            assert target not in start_for
            start_for[target] = start
    starts = range(0, n_ids, stride)
    expected = {t: next(s for s in starts if t <= s + context) for t in range(1, n_ids)}
    assert start_for == expected


@pytest.mark.parametrize("stride", [None, 1, 7, 32])
def test_every_field_is_the_oracles_at_any_stride(tiny_model, tiny_folder, stride):
    oracle = reference.GPT2.from_pretrained(tiny_folder)
    ids = [299, *tiny_model.tokenizer.encode(LONG)]
    starts = range(0, len(ids), stride or 16)
    contexts = [ids[next(s for s in starts if t <= s + 32) : t] for t in range(1, len(ids))]
    probabilities = reference.softmax([oracle(context)[-1] for context in contexts])
    own = probabilities[np.arange(len(contexts)), ids[1:]]

    score = tiny_model.score(LONG, stride=stride)
    assert score.ids.tolist() == ids[1:]
    assert score.tokens == [LONG[start:end] for start, end in score.offsets]
    assert score.logprobs == pytest.approx(np.log(own), abs=1e-4)
    assert score.bits == pytest.approx(-np.log2(own), abs=2e-4)
    entropy = -(probabilities * np.log2(probabilities)).sum(axis=1)
    assert score.entropy_bits == pytest.approx(entropy, abs=2e-4)
    fewest, most = (1 + (probabilities > own[:, None] * f).sum(axis=1) for f in (1.0001, 0.9999))
    assert ((fewest <= score.ranks) & (score.ranks <= most)).all()
    assert score.loss == pytest.approx(-np.log(own).mean(), abs=1e-5)
    assert score.perplexity == pytest.approx(math.exp(score.loss))


def test_without_bos_the_first_token_is_context_only(tiny_model):
    score = tiny_model.score("The cat sat", bos=False)
    (by_ids,) = tiny_model.score_ids([tiny_model.tokenizer.encode("The cat sat")])
    assert score.tokens == by_ids.tokens == [" cat", " sat"]
    assert score.offsets.tolist() == [[3, 7], [7, 11]] and by_ids.offsets is None
    assert np.array_equal(score.logprobs, by_ids.logprobs)


def test_a_text_has_the_same_bits_alone_and_in_a_batch(tiny_model):
    texts = [LONG, "", "The cat", "é🙂", LONG[5:]]
    for text, together in zip(texts, tiny_model.score(iter(texts)), strict=True):
        assert np.array_equal(together.logprobs, tiny_model.score(text).logprobs)


def test_nothing_to_score_gives_no_tokens_and_nan(tiny_model):
    empty = [
        tiny_model.score(""),
        tiny_model.score("a", bos=False),
        *tiny_model.score_ids([[], [1]]),
    ]
    for score in empty:
        assert score.tokens == [] and score.bits.shape == score.ranks.shape == (0,)
        assert math.isnan(score.loss) and math.isnan(score.perplexity)
    assert tiny_model.score([]) == tiny_model.score_ids([]) == []


def test_end_of_text_in_a_text_is_scored_as_plain_text(tiny_model):
    score = tiny_model.score("<|endoftext|>")
    assert 299 not in score.ids and "".join(score.tokens) == "<|endoftext|>"


@pytest.mark.parametrize("stride", [0, 33])
def test_a_stride_outside_the_context_is_refused(tiny_model, stride):
    with pytest.raises(ValueError, match=f"stride must be from 1 to 32, not {stride}"):
        tiny_model.score("cat", stride=stride)


@pytest.mark.parametrize("options", [{}, {"bos": False, "stride": 5}], ids=str)
def test_perplexity_has_the_totals_of_score(tiny_model, options):
    texts, heard = [LONG * 60, "", "Thé cat"], []
    totals = tiny_model.perplexity(texts, progress=lambda *call: heard.append(call), **options)
    for found, score in zip(totals, tiny_model.score(texts, **options), strict=True):
        n_bytes = sum(len(tiny_model.tokenizer.token_bytes(id_)) for id_ in score.ids)
        assert (found.n_tokens, found.n_bytes) == (len(score.ids), n_bytes)
        per_byte = score.bits.sum(dtype=float) / n_bytes if n_bytes else math.nan
        expected = pytest.approx([score.loss, score.perplexity, per_byte], nan_ok=True)
        assert [found.loss, found.perplexity, found.bits_per_byte] == expected
    assert len(heard) > 1 and heard[-1] == (sum(one.n_tokens for one in totals),) * 2
    assert tiny_model.perplexity("The cat sat", max_tokens=2) == tiny_model.perplexity("The cat")


def test_words_may_come_parted_and_a_cloze_as_its_logarithm(tiny_model):
    whole, parted = tiny_model.word_surprisal(["The cat", ("The", " cat")])
    assert whole == parted
    (words,) = tiny_model.word_surprisal([("a", "b")], corrected=False)
    assert [word.surprisal for word in words] == pytest.approx(tiny_model.score("ab").bits)
    with pytest.raises(ValueError, match="empty word"):
        tiny_model.word_surprisal([("a", " ")])
    pairs = [("The", "cat")]
    assert np.exp(tiny_model.cloze(pairs, log=True)).tolist() == tiny_model.cloze(pairs)
