"""The benchmark of whole training runs, cut short on a tiny model. Nothing here judges a speed."""

import importlib

import pytest

import gptkern
from bench.training_runs.jobs import last_tenth_loss


@pytest.fixture
def text(tmp_path):
    (path := tmp_path / "text.txt").write_text(("The cat sat on the mat.\n" * 50)[:1001])
    return path


def test_the_last_tenth_is_what_the_command_holds_out(text, tmp_path):
    shape = {"new": True, "characters": True, "width": 8, "context": 16}
    result = gptkern.train(text, tmp_path / "run", steps=20, threads=1, **shape)
    assert last_tenth_loss(tmp_path / "run", text, 16) == pytest.approx(result.valid_loss, rel=1e-5)


def test_pytorch_trains_until_its_time_is_up(text, tiny_folder, tmp_path, need):
    need("transformers")
    timed_steps = importlib.import_module("bench.training_runs.pytorch").timed_steps
    job = {"model": tiny_folder, "text": text, "batch": 4, "context": 16}
    steps = list(timed_steps("gpt2", seconds=0.2, folder=tmp_path / "run", **job))
    assert sum(steps[:-1]) < 0.2 <= sum(steps)
    before = last_tenth_loss(tiny_folder, text, 16)
    assert last_tenth_loss(tmp_path / "run", text, 16) < before
