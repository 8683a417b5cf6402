"""gptkern classify, on classifiers that gptkern train made."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

import gptkern
from gptkern import GPT2, Config

TRAIN = "train moods.csv --column line --label mood --model model -o out"


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def summary_of(done):
    report = json.loads(done.out)
    return report["n_rows"], report["accuracy"]


@pytest.fixture
def classifier(cli):
    cli(f"{TRAIN} --steps 20 --lr 0.003")


@pytest.mark.parametrize("options", ["", "--lora 4"])
def test_a_classifier_learns_and_answers_with_the_labels_as_typed(cli, options):
    trained = json.loads(cli(f"{TRAIN} --steps 40 --lr 0.003 --json {options}").out)
    assert trained["valid_accuracy"] == 1
    for folder in ("out", gptkern.convert("out", "merged")):
        rows = rows_of(cli(f"classify moods.csv --column line --model {folder}").out)
        assert list(rows[0]) == ["mood", "line", "predicted", "probability"]
        assert [row["predicted"] for row in rows] == ["Glad", "sad"] * 20
    expected = GPT2.from_pretrained("out").classify([row["line"] for row in rows]).max(axis=1)
    assert [float(row["probability"]) for row in rows] == pytest.approx(expected, abs=1e-6)


def test_line_ends_inside_a_text_change_no_answer(cli, classifier):
    texts = [f"The cat{end}sat" for end in ("\n", "\r\n", "\r")]
    model = GPT2.from_pretrained("out")
    odds = np.exp(model(model.tokenizer.encode(texts[0]))[-1])
    expected = pytest.approx([odds.max() / odds.sum()] * 3, abs=1e-6)
    assert model.classify(texts).max(axis=1) == expected
    Path("t.jsonl").write_text("".join(json.dumps({"line": text}) + "\n" for text in texts))
    Path("t.csv").write_text("line\n" + "".join(f'"{text}"\n' for text in texts), newline="")
    for file in ("t.jsonl", "t.csv"):
        rows = json.loads(cli(f"classify {file} --model out --json").out)
        assert [row["probability"] for row in rows] == expected


def test_it_repeats_the_validation_of_training_even_with_a_short_context(cli):
    trained = json.loads(cli(f"{TRAIN} --steps 3 --context 6 --valid moods.csv --json").out)
    done = cli("classify moods.csv --label mood --model out --json -o rows.jsonl")
    assert summary_of(done) == (40, trained["valid_accuracy"])
    rows = list(map(json.loads, Path("rows.jsonl").read_text().splitlines()))
    right = [abs((row["predicted"] != row["mood"]) - row["probability"]) for row in rows]
    assert -np.log(right).mean() == pytest.approx(trained["valid_loss"], abs=1e-5)
    assert "cut short" in done.err
    cli("classify moods.csv --model . --subfolder out -o again.jsonl")
    assert Path("again.jsonl").read_text() == Path("rows.jsonl").read_text()


def test_a_classifier_that_trains_further_keeps_the_order_of_its_classes(cli):
    gptkern.Trainer("model", labels=["sad", "glad"]).model().save("start")
    cli(f"{TRAIN} --model start --steps 1 --lr 1e-9")
    assert json.loads(Path("out/config.json").read_text())["id2label"] == {"0": "sad", "1": "Glad"}
    before, after = (GPT2.from_pretrained(name).classify(["The cat"]) for name in ("start", "out"))
    assert after == pytest.approx(before, abs=1e-5)


def test_a_classifier_that_further_training_only_harms_gets_a_note(cli, classifier, log_of):
    assert 0 not in log_of("out", "valid_loss")
    done = cli(f"{TRAIN} --model out -o worse --steps 1 --lr 10")
    assert "the model in worse is worse on this data" in done.err


def test_a_head_that_is_kept_for_other_labels_gets_a_note(cli):
    gptkern.Trainer("model", labels=["no", "yes"]).model().save("start")
    notes = cli(f"{TRAIN} --model start --steps 1").err
    assert "head for 'no', 'yes' starts as that for 'Glad', 'sad'" in notes


def test_the_context_of_a_base_models_own_run_cuts_no_text(cli):
    cli("train story.txt --model model -o base --context 2 --steps 1")
    gptkern.Trainer("base", labels=["sad", "Glad"], lora=gptkern.LoRA(1)).save("adapter")
    assert cli("classify moods.csv --column line --model base --adapter adapter").err == ""


def test_the_accuracy_never_mixes_with_the_rows(cli, classifier):
    command = "classify moods.csv --label mood --model out"
    done = cli(command)
    assert len(rows_of(done.out)) == 40
    assert done.err.startswith("rows      40\naccuracy  100.00%\nmajority  50.00%")
    assert cli(f"{command} -o rows.csv").out == done.err
    assert len(json.loads(cli("classify moods.csv --model out --json").out)) == 40


def test_gaps_unknown_labels_and_formulas(cli, classifier):
    lines = ["predicted,line", "GLAD,The cat sang!", "cross,=1+1", ",The cat wept.", "sad,"]
    Path("new.csv").write_text("\n".join(lines))
    done = cli("classify new.csv --label predicted --model out")
    rows = rows_of(done.out)
    assert [row["input_predicted"] for row in rows] == ["GLAD", "cross", "", "sad"]
    assert (rows[1]["line"], rows[2]["predicted"], rows[3]["predicted"]) == ("'=1+1", "sad", "")
    for finding in ("an empty text", "an empty label", "the model lacks", "2\naccuracy  50.00%"):
        assert finding in done.err


def test_labels_are_compared_as_in_training(cli):
    gptkern.Trainer("model", labels=["0", "1"]).save("numbered")
    Path("new.csv").write_text("kind,text\n0.0,The cat\n1.0,The cat\n#N/A,The owl\nkind,text\n")
    done = cli("classify new.csv --label kind --model numbered --json")
    assert summary_of(done) == (2, 0.5)


def test_the_report_counts_each_class(cli, classifier):
    rows = ["Glad,The cat sang!"] * 5 + ["Glad,The cat wept."] * 2 + ["sad,The owl wept."] * 3
    Path("new.csv").write_text("\n".join(["mood,line", *rows, "$\\cross$,The cat sang!"]))
    command = "classify new.csv --label mood --model out"
    assert json.loads(cli(f"{command} --json").out) == {
        "n_rows": 11,
        "accuracy": 8 / 11,
        "majority": 7 / 11,
        "classes": [
            {"label": "Glad", "n_rows": 7, "precision": 5 / 6, "recall": 5 / 7, "f1": 10 / 13},
            {"label": "sad", "n_rows": 3, "precision": 3 / 5, "recall": 1, "f1": 6 / 8},
            {"label": "$\\cross$", "n_rows": 1, "precision": None, "recall": 0, "f1": 0},
        ],
        "confusion": [[5, 2, 0], [0, 3, 0], [1, 0, 0]],
    }
    lines = [line.split() for line in cli(f"{command} -o o.csv --plot m.svg").out.splitlines()]
    assert ["sad", "3", "60.00%", "100.00%", "75.00%"] in lines and ["Glad", "5", "2", "0"] in lines
    assert "<!-- $\\cross$ -->" in Path("m.svg").read_text()


def test_a_classifier_that_only_guesses_the_commonest_class_is_shown_up(cli, classifier):
    Path("new.csv").write_text("mood,line\n" + "Glad,The cat sang!\n" * 19 + "sad,The cat sang!")
    report = cli("classify new.csv --label mood --model out").err
    assert "accuracy  95.00%\nmajority  95.00%" in report and "at least as often" in report


def test_many_classes_get_their_commonest_mistakes_in_place_of_a_matrix(cli, refused, classifier):
    rows = ["Glad,The cat wept."] * 2 + [f"k{n},The cat sang!" for n in range(999)]
    Path("new.csv").write_text("\n".join(["mood,line", *rows]))
    command = "classify new.csv --label mood --model out"
    assert cli(command).err.split("commonest mistakes")[1].split()[1:5] == [
        "Glad",
        "as",
        "sad",
        "2",
    ]
    assert json.loads(cli(f"{command} --json").out)["confusion"] is None
    assert "needs --label" in refused("classify new.csv --model out --plot m.png", code=2)


def test_each_class_can_have_a_column(cli, classifier):
    Path("new.csv").write_text("probability_glad,line\nx,The cat sang!\ny,\n")
    full, empty = json.loads(cli("classify new.csv --model out --probabilities --json").out)
    assert list(full) == list(empty) and full["input_probability_glad"] == "x"
    (expected,) = GPT2.from_pretrained("out").classify(["The cat sang!"])
    assert [full["probability_Glad"], full["probability_sad"]] == pytest.approx(expected, abs=1e-6)
    assert empty["probability_sad"] is None


def test_plain_text_is_a_text_a_line(run_cli, classifier):
    done = run_cli("classify", "-", "--model", "out", stdin="The owl wept.\nThe owl sang!\n")
    assert [row["predicted"] for row in rows_of(done.out)] == ["sad", "Glad"]


def test_what_cannot_work_is_refused(refused, classifier, write_checkpoint):
    Path("new.csv").write_text("mood,line\n0,The cat\n")
    assert "among the model's, 'Glad', 'sad'" in refused(
        "classify new.csv --label mood --model out"
    )
    assert "is not a classifier" in refused("classify new.csv --column line --model model")
    padded = write_checkpoint(Config(300, 8, 8, 1, 1, n_classes=2, classify_padded=True))
    assert "pad_to" in refused(f"classify new.csv --column line --model {padded}")
    assert "this run pads none" in refused(f"{TRAIN} --model {padded} -o more")
    assert "would overwrite an input" in refused("classify new.csv --model out -o new.csv")
    assert "is a classifier" in refused("train story.txt --model out -o more")
