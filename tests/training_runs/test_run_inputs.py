"""Text, token files and tables, as users really have them."""

import json
import pickle
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import gptkern
from gptkern import GPT2

TRAIN = "train --model model -o out --steps 2"
MOODS = f"{TRAIN} --column line --label mood"
IDS = np.arange(1000, dtype="<u2") % 300


def llmc_header(count):
    return np.array([20240520, 1, count, *[0] * 253], "<i4").tobytes()


def weights(folder):
    return Path(folder, "model.safetensors").read_bytes()


def test_both_kinds_of_token_file_train_as_their_text_does(cli, tiny_model):
    ids = np.array([299, *tiny_model.tokenizer.encode(Path("story.txt").read_text()), 299], "<u2")
    Path("nanogpt.bin").write_bytes(ids.tobytes())
    Path("llmc.bin").write_bytes(llmc_header(len(ids)) + ids.tobytes())
    for name in ("story.txt", "nanogpt.bin", "llmc.bin"):
        cli(f"{TRAIN} {name} -o {name}.out")
    assert weights("story.txt.out") == weights("nanogpt.bin.out") == weights("llmc.bin.out")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (np.insert(IDS, 777, 300).tobytes(), "has the id 300 at token 777 (byte 1554)"),
        (llmc_header(2) + b"\0\0\xff\xff", "has the id 65535 at token 1 (byte 1026)"),
        (IDS.tobytes() + b"\0", "has an odd length, 2,001 bytes"),
        (llmc_header(2000) + IDS.tobytes(), "is cut short or damaged: it has 1,000 ids"),
        (np.array([20240801, 7, 0], "<i4").tobytes(), "has llm.c's 32-bit ids"),
    ],
    ids=["id", "id after a header", "odd", "short", "wide"],
)
def test_a_bad_token_file_is_refused_with_the_place(refused, content, cause):
    Path("ids.bin").write_bytes(content)
    assert f"ids.bin {cause}" in refused(f"{TRAIN} ids.bin")
    assert f"ids.bin {cause}" in refused(f"{TRAIN} story.txt --valid ids.bin")


def test_a_bad_id_that_the_start_did_not_see_stops_the_step_that_reads_it(cli, monkeypatch):
    monkeypatch.setattr("gptkern._tools.train.token_files._PIECES", 2)
    monkeypatch.setattr("gptkern._tools.train.token_files._PIECE_TOKENS", 4)
    Path("ids.bin").write_bytes(np.insert(IDS, 777, 300).tobytes())
    done = cli(f"{TRAIN} ids.bin --steps 30 --batch 1", code=1)
    assert "step 0 of 30" in done.err and "the id 300 at token 777" in done.err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows would write the hole out, 275 GB")
def test_a_token_file_larger_than_memory_is_never_read_whole():
    with open("huge.bin", "wb") as file:
        file.truncate(2**38)  # a hole, which takes no room
    tracemalloc.start()
    try:
        assert gptkern.train("huge.bin", "out", model="model", steps=1, threads=1).steps == 1
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_nanogpts_characters_come_from_the_meta_pkl_beside_its_ids(cli, refused):
    Path("train.bin").write_bytes((IDS % 3).tobytes())
    assert "no meta.pkl beside it" in refused("train train.bin --new --characters -o out")
    Path("meta.pkl").write_bytes(pickle.dumps({"stoi": {"x": 0, "y": 1, "z": 2}}))
    assert "stand for 3 characters" in refused(f"{TRAIN} train.bin")
    cli("train train.bin --new --layers 1 --width 16 --context 8 --steps 30 -o out")
    assert GPT2.from_pretrained("out").generate("x", 4) == "yzxy"


def test_ids_of_as_many_other_characters_are_refused(cli, refused):
    for characters in ("abc", "xyz"):
        Path(characters).mkdir()
        Path(characters, "train.bin").write_bytes((IDS % 3).tobytes())
        table = {character: id_ for id_, character in enumerate(characters)}
        Path(characters, "meta.pkl").write_bytes(pickle.dumps({"stoi": table}))
    new = "train abc/train.bin --new --layers 1 --width 8 --steps 1 -o out"
    assert f"{Path('xyz/meta.pkl')} says" in refused(f"{new} xyz/train.bin")
    cli(new)
    assert f"{Path('xyz/meta.pkl')} says" in refused("train xyz/train.bin --model out -o more")
    cli("train abc/train.bin --model out --steps 1 -o more")


@pytest.mark.parametrize("kind", ["<i4", "<i8"])
def test_ids_of_more_than_16_bits_are_refused(refused, kind):
    IDS.astype(kind).tofile("ids.bin")
    assert "save it as uint16" in refused(f"{TRAIN} ids.bin")


@pytest.mark.parametrize("kind", ["bytes", "fused", "dropped"])
def test_a_text_that_is_mostly_unknown_tokens_is_refused(cli, refused, need, kind):
    """One unknown token may stand for each byte or for a whole sentence, or there may be none."""
    tokenizers = need("tokenizers")
    vocabulary = {token: id_ for id_, token in enumerate(["<unk>", "Ġ", "▁", *"abc"])}
    unknown = {} if kind == "dropped" else {"unk_token": "<unk>", "fuse_unk": kind == "fused"}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], **unknown))
    step = "ByteLevel" if kind == "bytes" else "Metaspace"
    tokenizer.pre_tokenizer = getattr(tokenizers.pre_tokenizers, step)()
    tokenizer.decoder = getattr(tokenizers.decoders, step)()
    Path("letters").mkdir()
    tokenizer.save("letters/tokenizer.json")
    Path("most.txt").write_text("abc 猫はここにいます " * 20, "utf-8")
    Path("some.txt").write_text("abc cab 猫 " * 20, "utf-8")
    new = "train --new --tokenizer letters --layers 1 --width 8 --steps 1 -o out"
    assert "no tokens for most of most.txt" in refused(f"{new} some.txt most.txt")
    assert "no token for some characters" in cli(f"{new} some.txt").err


def test_end_of_text_in_a_file_is_the_token_only_if_allowed(cli, fed):
    Path("a.txt").write_text("a<|endoftext|>b")
    assert "--allow-special" in cli(f"{TRAIN} a.txt --valid story.txt").err
    assert "--allow-special" not in cli(f"{TRAIN} a.txt --valid story.txt --allow-special -o b").err
    assert (fed[0][1].count(299), fed[-1][1].count(299)) == (1, 2)


def test_a_text_from_windows_trains_as_the_clean_one(cli):
    text = Path("story.txt").read_text()
    Path("windows.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    cli(f"{TRAIN} story.txt")
    cli(f"{TRAIN} windows.txt -o other")
    assert weights("out") == weights("other")


@pytest.mark.parametrize(
    ("save", "noted"),
    [
        (lambda text: "\ufeff" + text.replace(",", ";").replace("\n", "\r\n"), ""),
        (
            lambda text: "My survey\n\n" + text.replace("mood,line", " Mood ,LINE"),
            "header is row 3",
        ),
        (lambda text: text.replace(",The", " , The").replace("!\n", "! \n,\n"), ""),
        (lambda text: text.replace("sad,", "SAD,", 1), "differ only in capitals"),
        (lambda text: text + "mood,line\n", "1 row left out for repeating the header"),
        (lambda text: text + "\ufeffMood,Line \n", "1 row left out for repeating the header"),
        (lambda text: text + ",no label\nsad,\n", "2 rows left out for an empty text or label"),
    ],
    ids=["semicolons", "title", "spaces", "capitals", "two headers", "joined", "gaps"],
)
def test_a_table_as_users_save_it_trains_as_the_clean_one(cli, save, noted):
    Path("saved.csv").write_bytes(save(Path("moods.csv").read_text()).encode())
    cli(f"{MOODS} moods.csv")
    assert noted in cli(f"{MOODS} saved.csv -o other").err
    assert weights("out") == weights("other")
    assert Path("out/config.json").read_text() == Path("other/config.json").read_text()


def test_validation_rows_that_training_repeats_are_counted(cli):
    assert "too good" not in cli(f"{MOODS} moods.csv").err
    Path("valid.csv").write_text("mood,line\n" + "sad,The cat wept.\n" * 2 + "sad,Alas\n")
    assert "repeats 2 of the 3 rows" in cli(f"{MOODS} moods.csv --valid valid.csv -o given").err
    Path("a.jsonl").write_text('{"text": "one"}\n{"text": "two"}\n')
    Path("b.txt").write_text("two")
    assert "repeats 1 of the 2 documents" in cli(f"{TRAIN} b.txt --valid a.jsonl -o text").err


def test_a_validation_file_among_the_training_files_gets_a_note(cli):
    Path("train.bin").write_bytes(IDS[:900].tobytes())
    Path("val.bin").write_bytes(IDS[900:].tobytes())
    assert "too good" not in cli(f"{TRAIN} train.bin --valid val.bin").err
    assert "repeats 1 of the 1" in cli(f"{TRAIN} train.bin val.bin --valid val.bin -o b").err


def test_a_number_is_one_class_and_a_failed_formula_is_none(cli, fed):
    """pandas writes 1.0 for 1 in a column that has a gap."""
    rows = ["0.0,a", "0.0,b", "0,c", "10.0,d", "9,e", "9.0,f", "#N/A,g"]
    Path("joined.csv").write_text("\n".join(["mood,line", *rows]))
    done = cli(f"{MOODS} joined.csv --valid joined.csv")
    assert "1 row left out for an empty text or label, the first being row 8" in done.err
    labels = json.loads(Path("out/config.json").read_text())["id2label"]
    assert list(labels.values()) == ["0", "9", "10.0"]
    assert sorted(target for _, target in fed[:6]) == [0, 0, 0, 1, 1, 2]


def test_measurements_are_no_classes_but_half_stars_are(cli, refused):
    for name, step, count in [("ratings", 0.07, 40), ("few", 0.07, 200), ("stars", 0.5, 9)]:
        rows = [f"{1 + step * (n % count):.2f},text {n}" for n in range(8 if name == "few" else 99)]
        Path(f"{name}.csv").write_text("\n".join(["mood,line", *rows]))
    assert "regression" in refused(f"{MOODS} ratings.csv")
    assert "regression" in refused(f"{MOODS} few.csv")
    cli(f"{MOODS} stars.csv")
    assert GPT2.from_pretrained("out").config.n_classes == 9


def test_a_workbook_with_numbers_for_labels(cli, need):
    book = need("openpyxl").Workbook()
    for row in [("text", "stars"), *[("fine", 10), ("poor", 9)] * 2]:
        book.active.append(row)
    book.save("reviews.xlsx")
    cli(f"{TRAIN} reviews.xlsx --label stars")
    assert json.loads(Path("out/config.json").read_text())["id2label"] == {"0": "9", "1": "10"}


def test_long_examples_are_cut_or_left_out_and_counted(cli, refused, fed):
    rows = ["x,y", "xxxxxxx,yyy", "xxxxxxxx,y", "x" * 9 + ",y", "x" * 20 + ",y"]
    Path("long.csv").write_text("\n".join(["q,a", *rows]))
    command = f"{TRAIN} long.csv --valid long.csv --prompt {{q}} --response a --context 8"
    notes = cli(command).err
    assert (
        "2 rows cut short for being too long for the context of 8 tokens, the first being row 3"
        in notes
    )
    assert (
        "2 rows left out for a prompt too long for the context of 8 tokens, the first being row 5"
        in notes
    )
    assert sorted(sum(id_ != -100 for id_ in targets) for _, targets in fed[:3]) == [1, 2, 3]
    Path("long.csv").write_text("\n".join(["q,a", *rows[3:]]))
    assert "nothing is left to train on in long.csv" in refused(f"{command} -o other")


def test_long_texts_to_classify_are_cut_and_counted(cli, fed):
    assert "40 rows cut short" in cli(f"{MOODS} moods.csv --context 3").err
    assert {len(row) for row, _ in fed} == {3}


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", "", "bad.csv is empty"),
        ("mood,line\nsad,a\n", "", "has the columns 'mood', 'line'; name the column of texts"),
        ("mood,line\nsad,a\nsad,b\n", "--column line --label mood", "gives 1: 'sad'"),
        ("mood,line\nsad,a\n", "--column line --label LINE", "name the same column"),
        ("mood,line\nsad,a\n", "--prompt {lien} --response mood", "has no column 'lien'"),
        ("mood,line\nsad,a\n", "--prompt {line --response mood", "a brace that names no column"),
        ("mood,line\nsad,a\n", "--prompt line --response mood", "must name a column in braces"),
        ("mood,line\nsad,a\n", "--prompt {line}{mood} --response mood", "holds the --response"),
        (
            "mood,line\na,a\nb,b\n",
            "--column line --label mood --valid moods.csv",
            "row 2: the label",
        ),
    ],
)
def test_a_table_that_cannot_work_is_refused(refused, content, options, cause):
    Path("bad.csv").write_text(content)
    assert cause in refused(f"{TRAIN} bad.csv {options}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "nothing is left"), (b"caf\xe9", "--encoding"), (b"a\0b\0", "not plain text")],
)
def test_a_text_that_cannot_work_is_refused(refused, content, cause):
    Path("bad.txt").write_bytes(content)
    assert cause in refused(f"{TRAIN} bad.txt")
    assert cause in refused("train bad.txt --new --characters -o out")


def test_one_of_several_files_in_another_encoding_is_to_be_saved_as_utf8(refused):
    Path("old.txt").write_bytes("café".encode("cp1252"))
    for files in ("story.txt old.txt", "story.txt --valid old.txt"):
        error = refused(f"{TRAIN} {files}")
        assert "old.txt" in error and "save it as UTF-8" in error and "--encoding" not in error


def test_keys_match_whatever_their_case_and_empty_fields_are_counted(cli, fed, tiny_model):
    rows = [
        {"Question": "one", "hint": "x", "answer": "a"},
        {"question": "two", "hint": " ", "Answer": "b"},
        {"question": "", "answer": "c"},
    ]
    Path("qa.json").write_text(json.dumps(rows))
    done = cli(f"{TRAIN} qa.json --prompt {{question}}/{{hint}}: --response answer --valid none")
    assert {tiny_model.tokenizer.decode(row) for row, _ in fed} == {"one/x: a", "two/ : b"}
    assert "1 row with nothing for {hint} in the prompt, the first being row 2" in done.err
    assert "1 row left out for an empty prompt or response, the first being row 3" in done.err


def test_rows_that_two_lone_quotes_swallow_get_a_note(cli):
    rows = Path("moods.csv").read_text().splitlines()
    rows[3], rows[14] = 'sad,"Oh no', 'sad,six feet 2"'
    Path("quotes.csv").write_text("\n".join(rows))
    assert "quote" in cli(f"{MOODS} quotes.csv").err.replace("quotes.csv", "")


@pytest.mark.parametrize(
    ("prompt", "response", "join"),
    [
        ("def f(x):\n", "    y = x\n    return y\n", ""),
        ("  if x:\n  ", "pass", ""),
        ("a:", "\n\tb ", ""),
        ("a: ", " b", ""),
        ("a:\t", "b", ""),
        ("cafe\u0301:", "b", " "),
    ],
)
def test_prompts_and_responses_are_trained_as_written(cli, fed, tiny_model, prompt, response, join):
    Path("code.jsonl").write_text(json.dumps({"prompt": prompt, "completion": response}))
    cli(f"{TRAIN} code.jsonl --prompt {{prompt}} --response completion")
    assert tiny_model.tokenizer.decode(fed[0][0]) == prompt + join + response


def test_a_missing_file_is_named_without_an_error_number(refused):
    error = refused("train absent.txt --model model -o out")
    assert error.startswith("gptkern: error: absent.txt: ") and "Errno" not in error
