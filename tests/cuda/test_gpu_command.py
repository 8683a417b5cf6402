"""bench.gpu, as far as it goes without a GPU."""

import json
import os
import subprocess
import sys
import time

import pytest

from bench.gpu import tables
from bench.gpu.runner import CHECKOUT, Runner
from gptkern import info


def run_command(out, *arguments, **variables):
    command = [sys.executable, "-m", "bench.gpu", "--out", out, *arguments]
    done = subprocess.run(
        command, cwd=CHECKOUT, env=os.environ | variables, capture_output=True, text=True
    )
    return done, json.loads((out / "results.json").read_text())


def test_without_a_gpu_it_names_the_cause_and_measures_nothing(tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "GPTKERN_EMULATOR_GPU": "none"}
    done, results = run_command(tmp_path, "jobs", **hidden)
    assert done.returncode == 1
    assert ("no NVIDIA" if info()["cuda_built"] else "built without CUDA") in done.stdout
    assert list(results["tables"]) == ["Steps"]


def test_a_rehearsal_fills_every_table_and_pytorch_agrees(emulator, need, tmp_path):
    need("torch")
    stages = ["accuracy", "kernels", "jobs"]
    done, results = run_command(tmp_path, *stages, "--model", "absent/model", "--seconds", "3000")
    assert done.returncode == 0, done.stdout
    rehearsal, weights = results["notes"]
    assert "emulator" in rehearsal
    assert weights.startswith("Weights: random")
    sizes = {title: len(rows) for title, rows in results["tables"].items()}
    assert sizes == {"Accuracy": 2, "Kernels": 24, "Jobs": 8, "Steps": 4}
    assert all(row["Mean KL, nats"]["met"] for row in results["tables"]["Accuracy"])
    *generations, score = (row["Check"] for row in results["tables"]["Jobs"][4:])
    assert generations == ["100% of tokens agree"] * 3
    assert float(score.split()[1]) == pytest.approx(float(score.split()[3]), abs=0.0011)


def test_a_step_that_fails_hangs_or_is_missing_is_recorded(tmp_path):
    runner, later = Runner(tmp_path, dict(os.environ)), time.monotonic() + 600
    assert runner.run("fine", later, "echo", "well") == ["well"]
    assert runner.all_passed
    runner.run("fails", later, "false")
    runner.run("hangs", time.monotonic(), "sleep", "600")
    runner.run("missing", later, tmp_path / "absent")
    results = [row["Result"] for row in runner.rows]
    assert results[:3] == ["passed", "FAILED", "FAILED: out of time"]
    assert results[3].endswith("absent is not installed")
    assert not runner.all_passed


def test_speed_targets_apply_to_bfloat16_on_an_h100():
    result = {"job": "decode", "dtype": "bfloat16", "tokens": 10, "check": ""}
    result |= {"gptkern": 0.002, "eager": 0.03, "graph": 0.003}
    row = tables.jobs(result, on_h100=True)
    assert (row["Microseconds a token"].met, row["Over the faster"].met) == (True, False)
    assert tables.jobs(result, on_h100=False)["Over the faster"].met is None
    assert tables.jobs(result | {"dtype": "float32"}, on_h100=True)["Over the faster"].met is None
