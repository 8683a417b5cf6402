import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gptkern import GPT2, reference

TOLERANCE = 0.002  # bits


def by_definition(model, oracle, text):
    """Each word's row, from the oracle's full distributions over the text as encoded whole."""
    tokenizer, length = model.tokenizer, model.config.context_length
    ids = [tokenizer.eot_id, *tokenizer.encode(" ".join(text.split()))]
    logits = []
    for start in range(0, len(ids), length // 2):
        if len(logits) < len(ids):
            logits.extend(oracle(ids[start : start + length])[len(logits) - start :])
    p = reference.softmax(np.array(logits))
    spaced = np.zeros(p.shape[1], bool)
    for token in range(tokenizer.vocab_size):
        spaced[token] = tokenizer.token_bytes(token)[:1] == b" "
    boundary = p[:, spaced].sum(axis=1) + p[:, tokenizer.eot_id]
    boundary[0] = 1 - p[0, spaced].sum()
    starts = [i for i in range(1, len(ids)) if i == 1 or spaced[ids[i]]]
    rows = []
    for first, stop in zip(starts, [*starts[1:], len(ids)], strict=True):
        plain = -sum(np.log2(p[i - 1, ids[i]]) for i in range(first, stop))
        corrected = plain - np.log2(boundary[stop - 1]) + np.log2(boundary[first - 1])
        entropy = -(p[first - 1] * np.log2(p[first - 1])).sum()
        rows.append((stop - first, corrected, plain, entropy))
    return rows


def assert_matches_oracle(model, oracle, text):
    words = model.word_surprisal(text)
    assert [word.word for word in words] == text.split()
    found = [dataclasses.astuple(word)[1:] for word in words]
    np.testing.assert_allclose(found, by_definition(model, oracle, text), atol=TOLERANCE, rtol=0)


@pytest.fixture(scope="module")
def tiny_oracle(tiny_folder):
    return reference.GPT2.from_pretrained(tiny_folder)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*"aé猫🙂.'\"", " ", "\n", "\xa0", " the", " cat"]), max_size=90))
def test_any_text_matches_the_oracle(tiny_model, tiny_oracle, pieces):
    assert_matches_oracle(tiny_model, tiny_oracle, "The" + "".join(pieces))


@pytest.mark.parametrize("n_tokens", [1, 30, 31, 32, 33, 47, 48, 49, 200])
def test_words_at_the_edge_of_a_window_match_the_oracle(tiny_model, tiny_oracle, n_tokens):
    assert_matches_oracle(tiny_model, tiny_oracle, "The" + " cat" * (n_tokens - 1))


def test_padding_ids_are_no_boundary(write_checkpoint, tiny_config):
    folder = write_checkpoint(dataclasses.replace(tiny_config, vocab_size=320))
    model, oracle = GPT2.from_pretrained(folder), reference.GPT2.from_pretrained(folder)
    assert_matches_oracle(model, oracle, "The cat sat on the mat.")


def test_real_model_matches_the_oracle_past_its_context(real_model):
    sentences = [
        f"On day {day} the café's keeper didn't reopen, unsurprisingly, \"until\" {day % 7}pm."
        for day in range(57)
    ]
    text = " ".join(sentences)
    assert 1024 < len(real_model.tokenizer.encode(text)) < 1200
    assert_matches_oracle(real_model, reference.GPT2.from_pretrained(), text)


def test_correction_charges_for_stopping_in_mid_word(real_model):
    cut = real_model.word_surprisal("She studied at the University of Cop")[-1]
    assert cut.surprisal > cut.surprisal_uncorrected + 3


def test_uncorrected_surprisal_sums_the_scores_bits(tiny_model):
    text = "The cat sat on the mat, and <|endoftext|> is plain text in a text this long."
    total = sum(word.surprisal_uncorrected for word in tiny_model.word_surprisal(text))
    assert total == pytest.approx(tiny_model.score(text).bits.sum(dtype=float), abs=1e-4)


def test_a_batch_gives_the_bits_of_single_calls(tiny_model):
    texts = ["The cat", "", "a " * 70, " \n", "The cat", "The  cat\n"]
    together = tiny_model.word_surprisal(texts)
    assert together == [tiny_model.word_surprisal(text) for text in texts]
    assert together[0] == together[5]
    assert together[0] is not together[4]
    assert together[1] == together[3] == tiny_model.word_surprisal([]) == []


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 50), st.sampled_from(["", "s", " on", " a b"])), max_size=8)
)
def test_texts_that_begin_alike_get_the_bits_of_single_calls(tiny_model, shapes):
    texts = [" ".join(("the cat sat on " * 13).split()[:length]) + end for length, end in shapes]
    assert tiny_model.word_surprisal(texts) == list(map(tiny_model.word_surprisal, texts))


def test_texts_that_begin_alike_reach_the_engine_side_by_side(tiny_model, monkeypatch):
    tiny_model.word_surprisal("The")
    engine, scored = tiny_model._network.engine, []

    class Recorder:
        def score(self, ids, windows, marked):
            scored.extend(windows[:, 2])
            return engine.score(ids, windows, marked)

    monkeypatch.setitem(vars(tiny_model._network), "engine", Recorder())
    tiny_model.word_surprisal(["The cat sat on", "a", "The cat sat the", "a"])
    assert scored == [5, 5, 2]


def test_what_is_not_text_is_refused(tiny_model):
    with pytest.raises(TypeError, match=r"text\[1\]"):
        tiny_model.word_surprisal(["The cat", None])


def test_a_hook_that_changes_between_calls_is_asked_again(tiny_model):
    def scaled(strength):
        return tiny_model.with_hooks({"final_norm": lambda x, _: strength[0] * x})

    strength = [1.0]
    swept = scaled(strength)
    assert swept.word_surprisal("The cat") == tiny_model.word_surprisal("The cat")
    strength[0] = 3.0
    assert swept.word_surprisal("The cat") == scaled([3.0]).word_surprisal("The cat")
