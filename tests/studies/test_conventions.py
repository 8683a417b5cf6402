"""Other papers' conventions, against their definitions on the float64 oracle."""

import dataclasses
import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gptkern import GPT2, reference

TOLERANCE = 0.002  # bits


@pytest.fixture(scope="module")
def by_definition(tiny_model, tiny_folder):
    oracle, tokenizer = reference.GPT2.from_pretrained(tiny_folder), tiny_model.tokenizer
    spaced = np.array([tokenizer.token_bytes(token)[:1] == b" " for token in range(300)])

    def measure(pieces, bos=True, window=32, stride=16, corrected=True):
        """(corrected, uncorrected) for words that each come with their space, if they have one."""
        tokens = [tokenizer.encode(piece) for piece in pieces]
        ids = [299] * bos + [token for word in tokens for token in word]
        logits = []
        for start in range(0, len(ids), stride):
            if len(logits) < len(ids):
                logits.extend(oracle(ids[start : start + window])[len(logits) - start :])
        # Row i predicts the text's token i.
        p = np.vstack([np.full((1 - bos, 300), np.nan), reference.softmax(np.array(logits))])
        edges = np.cumsum([0, *map(len, tokens)])
        ends = p[edges][:, spaced].sum(axis=1) + p[edges, 299]
        if not pieces[0].startswith(" "):
            ends[0] = 1 - p[0, spaced].sum()
        ends[1:-1][[not piece.startswith(" ") for piece in pieces[1:]]] = 1
        plain = np.add.reduceat(-np.log2(p[range(edges[-1]), ids[bos:]]), edges[:-1])
        return np.stack([plain - np.diff(np.log2(ends)) * corrected, plain], axis=1)

    return measure


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(["the", "cat", "é猫,", "mats"]), min_size=1, max_size=20),
    st.booleans(),
    st.booleans(),
    st.integers(1, 32).flatmap(lambda window: st.tuples(st.just(window), st.integers(1, window))),
)
def test_any_conventions_match_the_oracle(tiny_model, by_definition, words, bos, space, windows):
    window, stride = windows
    found = tiny_model.word_surprisal(
        " ".join(words), bos=bos, leading_space=space, window=window, stride=stride
    )
    pieces = [" " * (space or index > 0) + word for index, word in enumerate(words)]
    assert [word.word for word in found] == words
    assert math.isnan(found[0].entropy_bits) is not bos
    np.testing.assert_allclose(
        [(word.surprisal, word.surprisal_uncorrected) for word in found],
        by_definition(pieces, bos, window, stride),
        atol=TOLERANCE,
    )


def test_the_stride_defaults_to_half_the_window(tiny_model):
    text = "the cat sat on " * 9
    assert tiny_model.word_surprisal(text, window=8) == tiny_model.word_surprisal(
        text, window=8, stride=4
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 33}, "window must be from 1 to 32"),
        ({"window": 4, "stride": 5}, "stride must be from 1 to 4"),
        ({"bos": "no"}, "bos must be True or False"),
        ({"leading_space": 1}, "leading_space must be True or False"),
    ],
)
def test_bad_options_are_refused(tiny_model, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tiny_model.word_surprisal("The cat", **options)


def test_no_start_token_is_needed_without_one(write_checkpoint, tiny_config, tiny_model):
    folder = write_checkpoint(dataclasses.replace(tiny_config, bos_id=None, eos_id=None))
    vocabulary = folder / "vocab.json"
    vocabulary.write_text(vocabulary.read_text().replace("<|endoftext|>", "zzz"))
    model = GPT2.from_pretrained(folder)
    with pytest.raises(ValueError, match="bos=False"):
        model.word_surprisal("The cat")
    found, expected = (m.word_surprisal("The cat", bos=False)[1] for m in (model, tiny_model))
    assert found.surprisal_uncorrected == expected.surprisal_uncorrected


CELLS = 'i,w\n1,He\n1,did\n1,n\'t\n1,", he said ."\n1,\n1,so\n1,"."""\n'


@pytest.mark.parametrize(
    ("options", "pieces", "definition"),
    [
        ("--join space", "He| did| n't| ,| he| said| .| so| .\"", {}),
        ("--join attach", "He| did|n't|,| he| said| .| so|.\"", {}),
        ("--join none", "He|did|n't|,|he|said|.|so|.\"", {"corrected": False}),
        (
            "--join attach --no-bos --leading-space --window 6 --stride 2",
            " He| did|n't|,| he| said| .| so|.\"",
            {"bos": False, "window": 6, "stride": 2},
        ),
    ],
)
def test_cells_are_joined_as_asked(study, rows_of, by_definition, options, pieces, definition):
    rows = [r for r in rows_of(study(f"surprisal t.csv --group i {options}", CELLS)) if r["word"]]
    assert [row["word"] for row in rows] == pieces.replace(" ", "").split("|")
    found = [
        [float(r[name] or "nan") for name in ("surprisal", "surprisal_uncorrected")] for r in rows
    ]
    np.testing.assert_allclose(
        found, by_definition(pieces.split("|"), **definition), atol=TOLERANCE
    )


def test_attached_cells_add_up_to_the_word_as_it_is_written(study, rows_of, tiny_model):
    rows = rows_of(study("surprisal t.csv --group i --join attach", "i,w\n1,The\n1,cat\n1,.\n"))
    whole = tiny_model.word_surprisal("The cat.")[1].surprisal
    assert sum(float(row["surprisal"]) for row in rows[1:]) == pytest.approx(whole, abs=1e-5)


def test_the_methods_sentence_follows_the_options(study, tiny_folder):
    line = "surprisal t.csv --methods"
    usual = study(line, "text\nThe cat\n").err
    for fact in (
        str(tiny_folder),
        "float32",
        "after the start token",
        "no space",
        "32 tokens",
        "16 apart",
        "were corrected",
    ):
        assert fact in usual
    other = study(
        f"{line} --no-bos --leading-space --window 8 --stride 3 --join none --dtype bfloat16"
    ).err
    for fact in (
        "bfloat16",
        "without a start",
        "with a space",
        "8 tokens",
        "3 apart",
        "no correction",
    ):
        assert fact in other


@pytest.mark.parametrize(
    "line",
    [
        "perplexity t.csv --column a",
        "pairs t.csv --good a --bad b",
        "cloze t.csv --context a --target b",
    ],
)
def test_every_command_describes_its_run_beside_its_result(study, tiny_folder, line):
    done = study(f"{line} --methods", "a,b\nThe cat,sat\n")
    assert f"from {tiny_folder} (" in done.err
    assert done.out == study(line).out


@pytest.mark.real_weights
def test_a_leading_space_gives_published_surprisals(run_cli, rows_of):
    # As the Syntactic Ambiguity Processing benchmark gives them for GPT-2.
    done = run_cli("surprisal", "-", "--leading-space", "--methods", stdin="The suspect showed")
    found = [float(row["surprisal_uncorrected"]) for row in rows_of(done)]
    assert found == pytest.approx([11.094, 13.282, 12.791], abs=0.001)
    assert re.search(r"openai-community/gpt2 \(commit [0-9a-f]{40};", done.err)
