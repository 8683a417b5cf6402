"""A new model's --vocab-size."""

import sys
from pathlib import Path

import numpy as np
import pytest

import gptkern
from gptkern import GPT2

NEW = "--new --layers 1 --width 16 --steps 2 -o out"


@pytest.fixture(autouse=True)
def library(need):
    need("tokenizers")


def test_it_is_learnt_from_the_training_text_and_transformers_agrees(cli, need):
    Path("other.txt").write_text("zzz " * 1000)
    cli(f"train story.txt --valid other.txt --vocab-size 280 {NEW}")
    model, text = GPT2.from_pretrained("out"), "The  hen sat\n\non zzz 😀<|endoftext|>"
    assert model.config.vocab_size == model.tokenizer.vocab_size == 280
    assert model.end_ids == (model.start_id,) == (279,)
    assert [len(model.tokenizer.encode(word)) for word in (" sat", "zzz")] == [1, 3]
    ids = model.tokenizer.encode(text, allow_special=True)
    assert need("transformers").AutoTokenizer.from_pretrained("out").encode(text) == ids
    assert model.tokenizer.decode(ids) == text


def test_a_short_text_gives_fewer_tokens(cli):
    err = cli(f"train story.txt --vocab-size 2048 {NEW}").err
    size = GPT2.from_pretrained("out").config.vocab_size
    assert size < 2048 and f"the text gives only {size} tokens" in err


@pytest.mark.parametrize("file", ["story.txt", "ids.bin"])
def test_a_stopped_run_goes_on_without_learning_it_again(monkeypatch, file):
    np.arange(280, dtype="<u2").tofile("ids.bin")
    options = {"new": True, "vocab_size": 280, "layers": 1, "width": 16, "steps": 4, "threads": 1}
    gptkern.train(file, "whole", **options)
    with pytest.raises(ZeroDivisionError):
        gptkern.train(file, "out", callback=lambda line: 1 / (line["step"] - 2), **options)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    gptkern.train(file, "out", **options)
    assert (
        Path("out/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
    )


def test_for_a_token_file_it_is_the_model_s_size(cli, refused):
    np.arange(100, dtype="<u2").tofile("ids.bin")
    assert "has the id 99" in refused(f"train ids.bin --vocab-size 99 {NEW}")
    assert "the --tokenizer's 300" in refused(
        f"train ids.bin --vocab-size 99 --tokenizer model {NEW}"
    )
    for more, size in ("", 100), ("--tokenizer model", 320):
        cli(f"train ids.bin --vocab-size {size} {more} --overwrite {NEW}")
        assert GPT2.from_pretrained("out").config.vocab_size == size


def test_what_it_cannot_go_with(refused, monkeypatch):
    np.arange(100, dtype="<u2").tofile("ids.bin")
    line = f"train story.txt --vocab-size 280 {NEW}"
    assert "needs --new" in refused("train story.txt --vocab-size 280 -o out", code=2)
    assert "not both" in refused(line, "--characters", code=2)
    assert "cannot go with --tokenizer" in refused(line, "--tokenizer=model")
    assert "cannot go with the ids in ids.bin" in refused(line, "ids.bin")
    assert "at least 257" in refused(line, "--vocab-size=256")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert 'pip install "gptkern[tokenizers]"' in refused(line)


def test_the_plan_names_it_when_the_head_is_most_of_the_work(cli):
    line = f"train story.txt --tokenizer model --overwrite {NEW}"
    assert "61% of the work; a smaller --vocab-size" in cli(line).err
    assert "--vocab-size" not in cli(line, "--layers=2").err
