"""The soak holds for a moment on a tiny model, and notices each fault that it looks for."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.large, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

SCRIPT = """
import threading
import numpy as np
from bench import soak
from gptkern import GPT2

soak.SEEDS, soak.ROUNDS = 2, 12
real, kept = soak.Soak.one_round, []

def one_round(self, *arguments):
    {fault}
    return real(self, *arguments)

soak.Soak.one_round = one_round
soak.main()
"""
LAST_BIT = "GPT2.__call__ = lambda *a, call=GPT2.__call__: np.nextafter(call(*a), np.float32(99))"
LEAKS = (
    "kept.append([np.ones(2**18), open('/dev/null')]); "
    "threading.Thread(target=threading.Event().wait, daemon=True).start()"
)


def run_soak(folder, fault):
    command = [sys.executable, "-c", SCRIPT.format(fault=fault), "--minutes=0", f"--model={folder}"]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_a_short_soak_holds(tiny_folder):
    done = run_soak(tiny_folder, "pass")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "\ninterrupt                12\n" in done.stdout


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [(LAST_BIT, "logits changed its result"), (LEAKS, "not flat: private kB, threads, open files")],
    ids=["last bit", "leaks"],
)
def test_a_fault_fails_the_soak(tiny_folder, fault, verdict):
    done = run_soak(tiny_folder, fault)
    assert done.returncode == 1
    assert verdict in done.stderr
