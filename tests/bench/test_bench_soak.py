"""The soak holds for a moment on a tiny model, and notices each fault that it looks for."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.large, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

SCRIPT = """
import threading
import numpy as np
from bench.commands import soak
from gptkern import GPT2

soak.SEEDS, soak.ROUNDS = 2, 12
real, kept = soak.Soak.one_round, []

def one_round(self, *arguments):
    {fault}
    return real(self, *arguments)

soak.Soak.one_round = one_round
soak.soak()
"""
LAST_BIT = "GPT2.__call__ = lambda *a, call=GPT2.__call__: np.nextafter(call(*a), np.float32(99))"
LEAKS = (
    "kept.append([np.ones(2**18), open('/dev/null')]); "
    "threading.Thread(target=threading.Event().wait, daemon=True).start()"
)


def run_soak(folder, fault, results):
    command = [sys.executable, "-c", SCRIPT.format(fault=fault), "--minutes=0", f"--model={folder}"]
    command.append(f"--results={results / 'results.json'}")
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_a_short_soak_holds(tiny_folder, tmp_path):
    done = run_soak(tiny_folder, "pass", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"\| interrupt +\| 12 ", done.stdout)


def test_a_changed_bit_fails_the_soak(tiny_folder, tmp_path):
    done = run_soak(tiny_folder, LAST_BIT, tmp_path)
    assert done.returncode == 1 and "logits changed its result" in done.stderr


def test_leaks_fail_the_soak(tiny_folder, tmp_path):
    done = run_soak(tiny_folder, LEAKS, tmp_path)
    assert done.returncode == 1 and "0 of 3 targets met" in done.stdout
