"""The training benchmark runs to the end on a tiny model. Nothing here judges a speed."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest

from bench.roof import Limits
from bench.training import __main__ as command
from bench.training import contestants, published
from bench.training.jobs import JOBS
from gptkern import Config, Trainer

GPT2 = Config(qkv_bias=True, tie_weights=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_job_is_reported_beside_pytorch(tmp_path, monkeypatch, need):
    need("peft")
    monkeypatch.setattr(contestants, "TURN_SECONDS", 0)
    monkeypatch.setattr("bench.probe.find_spec", "numpy".__eq__)  # saves an import of PyTorch
    flags = f"characters --dtype float32 --pytorch eager-kept --rounds 1 --json {tmp_path}/out.json"
    command.main(flags.split(), standalone_mode=False)
    results = json.loads((tmp_path / "out.json").read_text())
    (row,), turns = results["tables"]["Training"], results["samples"]["characters:float32"]
    assert row["Lead"]["value"] == min(turns["eager-kept"]) / min(turns["gptkern"])
    assert row["Share of roof"]["value"] == pytest.approx(row["Tokens/s"] / row["Roof"])
    assert 16 * 0.8 < row["Peak MB"]["value"] < row["PyTorch's least MB"]  # 0.8 million weights


@pytest.mark.parametrize("name", ["short", "lora"])
def test_both_sides_make_the_same_steps(name, tiny_config, write_checkpoint, need):
    torch, _ = need("torch"), need("peft")
    from bench.training import pytorch

    job, folder = replace(JOBS[name], length=9), str(write_checkpoint(tiny_config))
    ours = contestants._stepper(job, folder, "float32", 1)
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


def test_nanogpts_run_in_short(monkeypatch):
    rates = [published.nanogpt_rate(step) for step in (0, 100, 1050, 2000)]
    assert rates == pytest.approx([1e-3 / 101, 1e-3, 5.5e-4, 1e-4])
    monkeypatch.setattr(published, "STEPS", 8)
    monkeypatch.setattr(published, "WARM_UP", 1)
    (row,) = published.nanogpt_rows("abcdefghij" * 70, 1)
    assert "all 69 held-out" in row["Run"]
    assert row["Loss"].value < np.log(10) / 2
