"""Both sides of the training benchmarks do the same work, and the roof counts it."""

import importlib
from dataclasses import replace

import numpy as np
import pytest

import gptkern
from bench.commands import published_training as published
from bench.roof import Limits
from bench.training.jobs import JOBS, stepper
from bench.training_runs.jobs import last_tenth_loss
from bench.training_runs.seeds import compared
from bench.training_runs.workspace import Run
from gptkern import Config, Trainer

GPT2 = Config(qkv_bias=True, tie_weights=True)


@pytest.mark.parametrize("name", ["short", "lora"])
def test_both_sides_make_the_same_steps(name, tiny_config, write_checkpoint, need, monkeypatch):
    torch, _ = need("torch"), need("peft")
    from bench.training import pytorch

    job, folder = replace(JOBS[name], length=9), str(write_checkpoint(tiny_config))
    monkeypatch.setitem(JOBS, name, job)
    ours = stepper(name, folder, "float32", 1)
    theirs = pytorch.stepper(job, folder, "float32", torch.get_num_threads(), "nothing")
    losses = np.array([[step() for _ in range(3)] for step in (ours, theirs)])
    assert losses[0, 0] == pytest.approx(losses[1, 0], abs=1e-5)
    # Each side draws its own adapters.
    np.testing.assert_allclose(*np.diff(losses), rtol=0.3 if job.lora else 1e-3)


def test_the_roof_counts_three_passes_and_the_update():
    arithmetic, memory = Limits(np.inf, {"float32": 1}), Limits(1, {"float32": np.inf})
    products = 2 * (12 * 12 * 768**2 + 50257 * 768)
    attention = 4 * 12 * 768 * 65 / 2
    assert JOBS["short"].roof_seconds(GPT2, arithmetic, "float32") == 768 * (products + attention)
    assert JOBS["short"].roof_seconds(GPT2, memory, "float32") == 28 * 124_439_808
    config, job = Config(5, 8, 6, 2, 3, hidden_dim=7), JOBS["lora"]
    trained = Trainer(config, lora=job.lora).num_trainable
    assert job.roof_seconds(config, memory, "float32") == 28 * trained
    share = job.roof_seconds(GPT2, arithmetic, "float32") / (job.tokens * products)
    assert share == pytest.approx(2.07, abs=0.01)


def test_int8_goes_forward_at_the_peak_of_int16():
    limits = Limits(np.inf, {"float32": np.inf, "int16": 2, "int8": 4})
    int16, int8 = (JOBS["long"].roof_seconds(GPT2, limits, dtype) for dtype in ("int16", "int8"))
    assert int8 / int16 == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("exact", "other", "met"),
    [
        ([3, 3], [3.009, 3.009], True),
        ([3, 3.1], [3.1, 3.1], True),
        ([3, 3.01], [2.9, 3.2], False),
    ],
)
def test_only_float32s_spread_excuses_a_distance(exact, other, met):
    def runs(losses):
        return [Run(None, 0, 0, {}, {"valid_loss": loss, "steps": 1}, "") for loss in losses]

    assert compared(runs(exact), runs(other))[1]["Distance from float32"].met is met


def test_nanogpts_run_in_short(monkeypatch):
    rates = [published.nanogpt_rate(step) for step in (0, 100, 1050, 2000)]
    assert rates == pytest.approx([1e-3 / 101, 1e-3, 5.5e-4, 1e-4])
    monkeypatch.setattr(published, "STEPS", 8)
    monkeypatch.setattr(published, "WARM_UP", 1)
    (row,) = published.nanogpt_rows("abcdefghij" * 70, 1)
    assert "all 69 held-out" in row["Run"]
    assert row["Loss"].value < np.log(10) / 2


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
