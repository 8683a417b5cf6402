import json
import math
import sys

import pytest

from gptkern._scoring import perplexity
from gptkern._text import long_texts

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
