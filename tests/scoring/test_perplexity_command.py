import csv
import io
import json
import math
import sys
from pathlib import Path

import pytest

from gptkern._inference import long_texts
from gptkern._inference.scoring import perplexity

TEXT = "The cat sat on the mat.\n\n  It's café   猫 time, = = 12,5 \n" * 12


@pytest.fixture
def measure(run_cli, tiny_folder):
    def run(data, *options):
        done = run_cli("perplexity", "-", "--model", tiny_folder, "--json", *options, stdin=data)
        assert (done.code, done.err) == (0, "")
        return json.loads(done.out)

    return run


@pytest.mark.parametrize("stride", [1, 7, 16, 32])
@pytest.mark.parametrize("bos", [True, False])
def test_a_text_read_in_pieces_gives_the_totals_of_score(
    measure, tiny_model, monkeypatch, stride, bos
):
    monkeypatch.setattr(long_texts, "_PIECE_CHARACTERS", 5)
    monkeypatch.setattr(perplexity, "BATCH_TOKENS", 100)
    score = tiny_model.score(TEXT, bos=bos, stride=stride)
    n_bytes = len(TEXT.encode()) - (0 if bos else len("The"))
    assert measure(TEXT, "--stride", stride, *([] if bos else ["--no-bos"])) == {
        "n_tokens": len(tiny_model.tokenizer.encode(TEXT)) - (not bos),
        "loss": pytest.approx(score.loss),
        "perplexity": pytest.approx(score.perplexity),
        "bits_per_byte": pytest.approx(score.loss * len(score.ids) / math.log(2) / n_bytes),
    }


def test_the_way_a_file_was_saved_does_not_matter(measure):
    clean = measure(TEXT)
    assert measure(TEXT.replace("\n", "\r\n").encode("utf-8-sig")) == clean
    assert measure(TEXT.encode("utf-16"), "--encoding", "utf-16") == clean


def test_an_empty_file_has_null_totals(measure):
    assert measure("") == {"n_tokens": 0, "loss": None, "perplexity": None, "bits_per_byte": None}


def test_a_terminal_gets_a_bar_and_readable_totals(run_cli, tiny_folder, tiny_model, monkeypatch):
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda _: True, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    done = run_cli("perplexity", "-", "--model", tiny_folder, stdin=TEXT)
    assert "100%" in done.err
    assert f"perplexity     {tiny_model.score(TEXT).perplexity:.2f}\n" in done.out


def test_undecodable_bytes_name_the_file_and_the_option(run_cli, tmp_path):
    (path := tmp_path / "old.txt").write_bytes("café".encode("cp1252"))
    done = run_cli("perplexity", path)
    assert done.code == 1
    assert "old.txt" in done.err
    assert "--encoding" in done.err


DOCUMENTS = ["    indented\n\tcode\n", 'cafe\u0301, "no"\r\nthen ', "x", TEXT]


@pytest.mark.parametrize("form", ["jsonl", "csv", "tsv"])
@pytest.mark.parametrize("bos", [True, False])
def test_a_tables_documents_are_each_scored_alone_and_as_written(measure, tiny_model, form, bos):
    table = io.StringIO()
    if form == "jsonl":
        table.writelines(json.dumps({"id": 7, "text": text}) + "\n" for text in DOCUMENTS)
    else:
        writer = csv.writer(table, delimiter="," if form == "csv" else "\t")
        writer.writerows([["id", "text"], *enumerate(DOCUMENTS)])
    scores = tiny_model.score([text.replace("\r\n", "\n") for text in DOCUMENTS], bos=bos)
    n_tokens = sum(len(score.logprobs) for score in scores)
    found = measure(table.getvalue(), "--format", form, *([] if bos else ["--no-bos"]))
    assert found["n_tokens"] == n_tokens
    assert found["loss"] == pytest.approx(-sum(one.logprobs.sum() for one in scores) / n_tokens)


def test_a_tables_name_gives_its_format_and_text_gives_the_raw_file(
    run_cli, measure, tiny_folder, tmp_path
):
    (path := tmp_path / "docs.jsonl").write_text(raw := '{"text": "The cat", "title": "Mat"}')
    ways = {(): "The cat", ("--column", "title"): "Mat", ("--format", "text"): raw}
    for options, text in ways.items():
        done = run_cli("perplexity", path, "--model", tiny_folder, "--json", *options)
        assert json.loads(done.out) == measure(text)


@pytest.mark.parametrize("command", ["perplexity", "surprisal"])
def test_a_folder_is_read_to_any_depth(run_cli, tiny_folder, tmp_path, command):
    wanted = [tmp_path / name for name in ("a.txt", "b/c/d.txt", "b/e.txt", "f.txt")]
    for path in (*wanted, tmp_path / ".git" / "config", tmp_path / "b" / ".hidden"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("cat")
    if sys.platform != "win32":
        (tmp_path / "b" / "loop").symlink_to(tmp_path)
    done = run_cli(command, tmp_path, "--model", tiny_folder, "--json")
    assert [Path(row["file"]) for row in json.loads(done.out)] == wanted


@pytest.mark.parametrize("command", ["perplexity", "surprisal"])
def test_among_several_files_the_odd_one_is_to_be_saved_as_utf8(run_cli, tmp_path, command):
    for encoding in ("utf-8", "cp1252"):
        (tmp_path / f"{encoding}.txt").write_bytes("café".encode(encoding))
    done = run_cli(command, tmp_path)
    assert "cp1252.txt is not UTF-8" in done.err
    assert done.err.endswith("); save it as UTF-8\n")
