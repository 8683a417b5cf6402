"""What a run trains on and what it holds out, whichever files the data comes in."""

import csv
import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import gptkern
from gptkern import GPT2

END = "<|endoftext|>"
SCRAPS = [*"ab  \n\n\t\",;'=-#\\{", "    ", "The cat", "e\u0301", "猫", "🐈", "\xa0", "007", "text"]
TINY = {"new": True, "characters": True, "layers": 1, "heads": 2, "width": 32, "threads": 1}


def in_each_format(documents):
    for number, text in enumerate(documents):
        Path(f"{number}.txt").write_bytes(text.encode())
    Path("all.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    with open("all.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(documents)])
    return [[f"{number}.txt" for number in range(len(documents))], ["all.jsonl"], ["all.csv"]]


def texts_of(rows, folder):
    """What each row holds, with its last target."""
    decode = GPT2.from_pretrained(folder).tokenizer.decode
    return [decode([*inputs, targets[-1]]) for inputs, targets in rows]


@pytest.mark.filterwarnings("ignore:.*a line break in a cell")
@pytest.mark.parametrize("seed", range(12))
def test_files_json_lines_and_csv_give_the_same_rows_of_the_text_as_written(fed, tiny_folder, seed):
    draw = random.Random(seed)
    documents = [
        "".join([*draw.choices(SCRAPS, k=draw.randint(0, 8)), "!", *draw.choices(SCRAPS, k=3)])
        for _ in range([1, 2, 9, 10, 11, 25][seed % 6])
    ]
    tokens = {"characters": False, "tokenizer": tiny_folder} if seed < 6 else {}
    # One window holds it all, so that no character is cut in two.
    options = TINY | tokens | {"width": 4, "context": 1024, "epochs": 1}
    rows = {None: [], "none": []}
    for number, files in enumerate(in_each_format(documents)):
        for valid, seen in rows.items():
            fed.clear()
            gptkern.train(files, f"{valid or 'held'}-{number}", valid=valid, **options)
            seen.append(fed.copy())
    assert all(seen[0] == seen[1] == seen[2] for seen in rows.values())
    end = END if tokens or len(documents) > 1 else ""
    assert texts_of(rows["none"][0], "none-0") == [end.join(["", *documents, ""])]
    if len(documents) >= 10:
        (text,) = texts_of(rows[None][0], "held-0")
        kept = text.split(END)[1:-1]
        assert kept == [one for one in documents if one in kept] != documents


def test_stories_one_to_a_file_teach_a_model_to_end():
    stories = [f"Story {number:02}. It was a day. The end." for number in range(40)]
    files, *_ = in_each_format(stories)
    gptkern.train(files, "out", context=16, steps=120, batch=8, **TINY)
    done = GPT2.from_pretrained("out").generate("a day. The", 10, details=True)
    assert (done.text, done.finish_reason) == (" end.", "eos")


def test_of_a_few_documents_one_loses_its_end_and_none_is_lost(fed):
    files, *_ = in_each_format(["a" * 40 + "A", "b" * 50 + "B", "C"])
    gptkern.train([*files, files[1]], "out", context=200, epochs=1, **TINY)
    learnt = "".join(texts_of(fed, "out"))
    assert [learnt.count(letter) for letter in "ABCb"] == [1, 0, 1, 88]


def test_copies_of_a_document_are_all_held_out_or_all_trained_on(fed):
    gptkern.train(
        in_each_format([*"abcdefghijklmnopqrst"] * 3)[1], "out", context=200, epochs=1, **TINY
    )
    (text,) = texts_of(fed, "out")
    assert list(Counter(text.replace(END, "")).values()) == [3] * 18


def test_small_token_files_are_held_out_whole(cli, fed):
    for number in range(10):
        np.arange(20 * number, 20 * number + 20, dtype="<u2").tofile(f"{number}.bin")
    cli("train --model model -o out --epochs 1 --batch 1", *(f"{n}.bin" for n in range(10)))
    assert [len(targets) for _, targets in fed] == [19] * 9


@pytest.mark.parametrize("task", ["--label kind", "--prompt {text} --response kind"])
def test_equal_rows_fall_on_one_side(cli, fed, task):
    draw = random.Random(0)
    rows = [f"row {number},{draw.choice('xy')}\n" for number in range(40)] * 5
    Path("random.csv").write_text("text,kind\n" + "".join(rows))
    done = cli(f"train random.csv {task} --model model -o out --epochs 1 --batch 5")
    counts = Counter(tuple(inputs) for inputs, _ in fed)
    assert set(counts.values()) == {5} and 35 <= len(counts) <= 36 and "too good" not in done.err


def test_a_class_whose_only_text_has_another_label_too_is_trained_on(cli, fed):
    Path("a.csv").write_text("text,kind\na,x\nb,x\nb,y\na,z\n")
    cli("train a.csv --label kind --model model -o out --epochs 1")
    assert {target for _, target in fed} == {0, 1, 2}


def test_valid_none_trains_on_everything_and_keeps_the_last_weights(cli, fed, log_of):
    task = "moods.csv --column line --label mood --model model"
    done = cli(f"train {task} -o out --epochs 2 --valid none --json")
    assert len(fed) == 80 and not log_of("out", "valid_loss")
    assert json.loads(done.out).keys() == {"steps", "train_loss", "best_step"}
    assert json.loads(done.out)["best_step"] == 5 and not Path("out/last").exists()


def test_a_file_may_be_called_none(cli):
    Path("none").write_text("The cat")
    assert "valid_loss" in cli("train story.txt --model model -o out --steps 1 --valid ./none").out


def test_a_run_from_an_earlier_runs_model_reads_other_windows(cli, fed):
    def windows(model, folder):
        fed.clear()
        cli(f"train story.txt --model {model} -o {folder} --steps 2 --batch 2 --context 4")
        return [tuple(inputs) for inputs, _ in fed]

    first, second = windows("model", "first"), windows("first", "second")
    third = windows(gptkern.convert("second", "converted"), "third")
    assert len({*first, *second, *third}) > 8 and first != second != third != first
    assert windows("first", "again") == second
    assert len({Path(one, "model.safetensors").read_bytes() for one in ("second", "again")}) == 1
