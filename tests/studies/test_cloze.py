import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from gptkern import GPT2, reference
from gptkern._inference.scoring import next_words


def begins_a_word(token):
    """With a letter, a digit or part of a character."""
    for size in range(1, 5):
        try:
            return token[:size].decode().isalnum()
        except UnicodeDecodeError:
            continue
    return True


class Definition:
    """Cloze probabilities from the float64 oracle, a token at a time."""

    def __init__(self, model, oracle):
        self.tokenizer, self.oracle, self.config = model.tokenizer, oracle, model.config
        tokens = map(self.tokenizer.token_bytes, range(self.tokenizer.vocab_size))
        self.ends = np.flatnonzero([not begins_a_word(token) for token in tokens])

    def after(self, ids):
        return reference.softmax(self.oracle(ids[-self.config.context_length :])[-1])

    def __call__(self, context, word):
        context = context.rstrip()
        ids, probability = [self.config.bos_id, *self.tokenizer.encode(context)], 1
        for token in self.tokenizer.encode(f" {word}" if context else word):
            probability *= self.after(ids)[token]
            ids.append(token)
        return probability * self.after(ids)[self.ends].sum()


@pytest.fixture(scope="module")
def definition(tiny_model, tiny_folder):
    return Definition(tiny_model, reference.GPT2.from_pretrained(tiny_folder))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.integers(0, 40),
    st.sampled_from(["", " ", ".\n"]),
    st.lists(st.sampled_from(["cat", "é", "猫", "7", "'s", "-"]), min_size=1, max_size=3),
)
def test_cloze_matches_the_oracle_also_past_the_context(tiny_model, definition, n, end, pieces):
    pairs = [(" the" * n + end, "".join(pieces)), ("", "The"), (" the" * n + end, "mat")]
    expected = [definition(*pair) for pair in pairs]
    assert tiny_model.cloze(pairs) == pytest.approx(expected, rel=1e-3, abs=0)


@pytest.fixture(scope="module")
def four_letters(write_checkpoint, tiny_config, make_weights):
    """A model that can write few tokens, so that every word of up to four of them can be listed.

    They spell "at" in two ways, and hold the halves of "é" and of a times sign, which is no letter.
    """
    folder = write_checkpoint(tiny_config)
    tokenizer = GPT2.from_pretrained(folder).tokenizer
    wanted = [b" ", b" a", b"a", b"t", b"at", b".", b"\xc3", b"\xa9", b"\x97"]
    ids = [token for token in range(300) if tokenizer.token_bytes(token) in wanted]
    weights = make_weights(tiny_config, seed=1)
    # The final norm's first output becomes a constant, through which the head bans the rest.
    weights["ln_f.weight"][0], weights["ln_f.bias"][0] = 0, 1
    head = weights["lm_head.weight"]
    head *= 0.5
    head[:, 0] = np.where(np.isin(range(300), ids), 0, -200)
    save_file(weights, folder / "model.safetensors")
    return GPT2.from_pretrained(folder), reference.GPT2.from_pretrained(folder), ids


@pytest.mark.parametrize("context", ["", "The cat ", "the " * 40])
def test_next_words_equals_an_exhaustive_search(four_letters, context, monkeypatch):
    model, oracle, ids = four_letters
    definition, tokenizer = Definition(model, oracle), model.tokenizer
    rows = (row for length in range(1, 5) for row in itertools.product(ids, repeat=length))
    texts = {tokenizer.decode(row).removeprefix(" ") for row in rows}
    words = sorted(filter(str.isalnum, texts))
    probabilities = model.cloze([(context, word) for word in words])
    expected = sorted(zip(words, probabilities, strict=True), key=lambda item: -item[1])[:12]
    found = model.next_words(context, 12)
    assert [word for word, _ in found] == [word for word, _ in expected]
    assert [p for _, p in found] == pytest.approx(
        [definition(context, w) for w, _ in found], rel=1e-3
    )
    assert max(len(tokenizer.encode(word)) for word, _ in found) > 2
    assert model.next_words(context, 3) == found[:3]
    monkeypatch.setattr(next_words, "_BATCH", 1)  # so that nothing is found by the way
    assert model.next_words(context, 12) == found


def test_the_search_stops_early_and_is_an_error_past_its_limit(tiny_model, monkeypatch):
    expected = tiny_model.next_words("The cat", 3)
    monkeypatch.setattr(next_words, "MAX_BEGINNINGS", 40)
    assert tiny_model.next_words("The cat", 3) == expected
    with pytest.raises(ValueError, match="not certain after 40 beginnings"):
        tiny_model.next_words("The cat", 41)


def test_real_model_gives_whole_words(real_model):
    context = "He mailed the letter without a"
    found = real_model.next_words(context)
    pairs = [(context, word) for word, _ in found]
    assert len(found) == 10
    assert [p for _, p in found] == pytest.approx(real_model.cloze(pairs), rel=1e-4)
    definition = Definition(real_model, reference.GPT2.from_pretrained())
    assert found[0][1] == pytest.approx(definition(*pairs[0]), rel=1e-3)
    # The likeliest token here is only the first piece of a word.
    context = "The largest meat-eating dinosaur was Tyrannosaurus, and the horned one was"
    words = [word for word, _ in real_model.next_words(context, 5)]
    assert any(len(real_model.tokenizer.encode(f" {word}")) > 1 for word in words)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.cloze(("The", "cat")), r"pairs\[0\] must be two strings"),
        (lambda model: model.cloze([("The", " ")]), "is empty"),
        (lambda model: model.cloze([("The", 1)]), r"pairs\[0\] must be two strings"),
        (lambda model: model.next_words("The", 0), "k must be from 1 to 1000"),
    ],
)
def test_bad_arguments_are_refused(tiny_model, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(tiny_model)


SHEET = "item,frame,word\n1,The cat sat on the __________.,mat\n2,__,The\n3,He  said __,\n"


def test_the_command_ends_each_context_at_its_blank(study, rows_of, tiny_model):
    done = study("cloze t.csv --context frame --target word", SHEET)
    *rows, empty = rows_of(done)
    assert list(empty.items())[2:] == [("word", ""), ("probability", ""), ("bits", "")]
    expected = tiny_model.cloze([("The cat sat on the", "mat"), ("", "The")])
    assert [float(row["probability"]) for row in rows] == pytest.approx(expected, rel=1e-5)
    assert [float(row["bits"]) for row in rows] == pytest.approx([-math.log2(p) for p in expected])
    assert done.err == "1 row without a target, the first being row 4\n"
    messy = "\ufeffNorms\r\n\r\n" + SHEET.replace(",", ";").replace("\n", "\r\n")
    assert study("cloze t.csv --context FRAME --target word", messy).out == done.out


def test_the_command_lists_the_likeliest_words(study, tiny_model):
    rows = json.loads(study("cloze t.csv --context frame -k 2 --json", SHEET).out)
    assert list(rows[0]) == ["item", "frame", "input_word", "rank", "word", "probability"]
    assert [(row["item"], row["rank"], row["word"], row["probability"]) for row in rows] == [
        (str(item), rank, word, pytest.approx(probability, rel=1e-5))
        for item, context in enumerate(["The cat sat on the", "", "He said"], 1)
        for rank, (word, probability) in enumerate(tiny_model.next_words(context, 2), 1)
    ]
    assert study("cloze t.csv --context frame").out.count("\n") == 31
    assert study("cloze t.csv --context frame --target word -k 2").code == 2


@pytest.mark.parametrize(
    ("row", "finding"),
    [
        ("He is un___,kind", "no space before the blank"),
        (",cat", "without a context"),
        ("The ___ sat,cat", "words after the blank"),
        ("The cat,sat", "without the blank that others have"),
        ("The cat ___,sat.", "ends in punctuation"),
    ],
)
def test_what_is_probably_a_mistake_is_pointed_out(study, row, finding):
    (found,) = study(
        "cloze t.csv --context a --target b", f"a,b\nA __.,dog\n{row}"
    ).err.splitlines()
    assert finding in found
    assert found.endswith("the first being row 3")


@pytest.mark.parametrize(
    ("context", "finding"),
    [
        ("He ordered a ...", "two or more underscores"),
        ("He ordered a\u2026", "two or more underscores"),
        ("He ordered a _.", "two or more underscores"),
        ("He ordered a pie.", "already ends in its target"),
        ("He ordered a", ""),
        ("He saw a magpie", ""),
    ],
)
def test_a_sheet_without_blanks_gets_a_note_only_if_it_needs_them(study, context, finding):
    done = study("cloze t.csv --context a --target b", f"a,b\n{context},pie")
    assert (done.code, bool(done.err)) == (0, bool(finding))
    assert finding in done.err
