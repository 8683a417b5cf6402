import csv
import json
import math
from pathlib import Path

import openpyxl
import pytest

from gptkern._tools.cli.model_flags import ModelSource

PAIRS = [
    ("agreement", "The cats sat on the mat.", "The cats sits on the mat."),
    ("agreement", "The café is open.", "The café are open."),
    ("order", "He said so.", "Said he so, of the mat."),
    ("order", "the cat and the cat and the mat " * 6 + "sat.", "the cat " * 25 + "sat."),
    ("agreement", "A dog that ran is in.", "A dog ran."),
]
SHEET = "set,good,bad\n" + "".join(f'{name},"{good}","{bad}"\n' for name, good, bad in PAIRS)
COMMAND = "pairs t.csv --good good --bad bad"


@pytest.fixture(scope="module")
def bits(tiny_model):
    return [[float(s.bits.sum(dtype=float)) for s in tiny_model.score(pair[1:])] for pair in PAIRS]


def test_each_sentence_is_scored_alone(study, bits):
    done = study(f"{COMMAND} -o out.csv", SHEET)
    header, *rows = csv.reader(Path("out.csv").read_text("utf-8").splitlines())
    assert header == ["set", "good", "bad", "bits_good", "bits_bad", "correct"]
    for row, pair, (good, bad) in zip(rows, PAIRS, bits, strict=True):
        assert tuple(row[:3]) == pair
        assert [float(row[3]), float(row[4])] == pytest.approx([good, bad], abs=1e-3)
        assert json.loads(row[5]) is (good < bad)
    share = sum(good < bad for good, bad in bits) / len(bits)
    assert 0 < share < 1
    assert (done.out, done.err) == (f"pairs     5\naccuracy  {share:.1%}\n", "")


def test_accuracy_by_condition(study, bits):
    correct = [good < bad for good, bad in bits]
    assert json.loads(study(f"{COMMAND} --by SET --json", SHEET).out) == {
        "n_pairs": 5,
        "accuracy": sum(correct) / 5,
        "by": [
            {"set": "agreement", "n_pairs": 3, "accuracy": (sum(correct[:2]) + correct[4]) / 3},
            {"set": "order", "n_pairs": 2, "accuracy": sum(correct[2:4]) / 2},
        ],
    }
    order = study(f"{COMMAND} --by set").out.splitlines()[2]
    assert order.split() == ["order", "2", f"{sum(correct[2:4]) / 2:.1%}"]


def test_a_tie_is_not_correct_and_is_pointed_out(study):
    done = study(f"{COMMAND} --json", "good,bad\nThe cat,The  cat \n")
    assert json.loads(done.out)["accuracy"] == 0
    assert "the same sentence twice" in done.err


def test_a_table_without_pairs_has_no_accuracy(study):
    done = study(f"{COMMAND} --json", "good,bad\n")
    assert json.loads(done.out) == {"n_pairs": 0, "accuracy": None, "by": []}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "row 3: 'bad' is empty"),
        ("--bad good", "the same column"),
        ("--by kind", "no column 'kind'"),
        ("-o t.csv", "would overwrite an input"),
        ("-o - --json", "both want standard output"),
    ],
)
def test_mistakes_are_named_before_the_model_loads(study, monkeypatch, options, message):
    monkeypatch.delattr(ModelSource, "load")
    done = study(f"{COMMAND} {options}", "good,bad\nA cat,Cat a\nA dog, \n")
    assert done.code > 0
    assert message in done.err


def test_separately_gives_the_totals_of_pairs(study, rows_of, bits):
    done = study("surprisal t.csv --column good --column bad --separately --per region", SHEET)
    rows = rows_of(done)
    assert [row["region"] for row in rows] == ["good", "bad"] * 5
    assert [row["word_index"] for row in rows] == ["1"] * 10
    found = [float(row["surprisal_uncorrected"]) for row in rows]
    assert found == pytest.approx([one for pair in bits for one in pair], abs=1e-3)
    assert done.err == "10 texts from 5 rows\n"


def test_the_verdicts_are_those_of_transformers(study, rows_of, tiny_folder, tiny_model, need):
    torch = need("torch")
    theirs = need("transformers").GPT2LMHeadModel.from_pretrained(tiny_folder)

    def their_bits(sentence):
        ids = torch.tensor([[299, *tiny_model.tokenizer.encode(sentence)]])
        return theirs(ids, labels=ids).loss.item() * (ids.shape[1] - 1) / math.log(2)

    rows = rows_of(study(f"{COMMAND} -o -", SHEET))
    for row in rows[:3] + rows[4:]:  # the other is longer than the context
        good, bad = their_bits(row["good"]), their_bits(row["bad"])
        assert float(row["bits_good"]) == pytest.approx(good, abs=0.002)
        assert json.loads(row["correct"]) is (good < bad)


def test_escape_codes_in_a_columns_name_are_printed_as_text(study):
    done = study(f"{COMMAND} --by a\x1b[2J", "a\x1b[2J,good,bad\nb\x1b[1m,The cat,cat The\n")
    assert "\x1b" not in done.out + done.err
    assert [line[:9] for line in done.out.splitlines()[:2]] == [r"a\x1b[2J ", r"b\x1b[1m "]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.xlsx"])
def test_half_an_emoji_matters_only_in_a_text_that_is_scored(study, name):
    line = '{"good": "The cat", "bad": "cat The", "user": "x\\ud83d"}'
    assert study(f"{COMMAND} --format jsonl --by user -o {name}", line).code == 0
    if name == "out.xlsx":
        assert openpyxl.load_workbook(name).active["C2"].value == "x_xD83D_"
    else:
        assert r"x\ud83d" in Path(name).read_text()
    done = study("pairs t.csv --good good --bad user --format jsonl")
    assert (done.code, r"row 1: 'user' is text with '\ud83d'" in done.err) == (1, True)


def test_a_header_that_comes_again_is_no_pair(study):
    done = study(f"{COMMAND} --json", "good,bad\nThe cat,cat The\n" * 2)
    assert json.loads(done.out)["n_pairs"] == 2
    assert "1 row left out for repeating the header" in done.err


@pytest.mark.parametrize(
    "line", [COMMAND, "surprisal t.csv --column bad", "cloze t.csv --context good --target bad"]
)
def test_a_spreadsheets_error_value_is_no_word(study, line):
    done = study(line, "good,bad\nThe cat,#NAME?\n")
    assert (done.code, "row 2: 'bad' is a spreadsheet's error value" in done.err) == (1, True)
