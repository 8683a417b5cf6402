"""python tests/installs/wine.py WHEEL [--full]: installs a Windows wheel under Wine, and uses it.

The Python that runs this needs uv and ziglang.
"""

import argparse
import csv
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import wine_python
from environment import CHECKOUT, SENTENCE, expect
from wine_python import as_windows

SHORT_TESTS = (
    "tests/cli/test_output_files.py",
    "tests/cli/test_on_windows.py",
    "tests/checkpoints/test_conversion.py",
    "tests/checkpoints/test_saved_rights.py",
    "tests/engine/test_same_bits.py",
    "tests/kernels/test_ops_threads.py",
    "tests/scoring/test_corpus_format.py",
    "tests/training/test_state_format.py",
)
# Scoring is last: after its clusters, Wine's server can spin on a socket, which slows all else.
AREAS = ("checkpoints", "training", "training_runs", "cli", "kernels", "engine", "scoring")

STIMULI = [
    ["item", "sentence"],
    ["1", "The horse raced past the barn fell."],
    ["2", "Zoë’s café in Łódź sells crème brûlée."],
]
WRITE_WORKBOOK = f"""
import openpyxl, sys
book = openpyxl.Workbook()
for row in {STIMULI!a}:
    book.active.append(row)
book.save(sys.argv[1])
"""
TRAIN = "train story.txt --new --characters --layers 2 --heads 2 --width 32 --context 32 --steps 60"
CTRL_C_AT_STEP_30 = """
import runpy, signal, gptkern
step = gptkern.Trainer.step
def step_then_interrupt(trainer, *arguments, **options):
    if trainer.steps == 29:
        signal.raise_signal(signal.SIGINT)
    return step(trainer, *arguments, **options)
gptkern.Trainer.step = step_then_interrupt
runpy.run_module("gptkern", run_name="__main__")
"""


class Windows:
    """Runs the installed commands in a folder whose path has spaces and accents."""

    def __init__(self, python: Path, folder: Path) -> None:
        self.python, self.folder = python, folder
        self.gptkern = python.parent / "Scripts/gptkern.exe"

    def run(self, *command: str | Path, status: int = 0) -> tuple[str, str]:
        done = wine_python.run(*command, cwd=self.folder)
        out, err = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
        expect(done.returncode == status, f"{command} ended with {done.returncode}\n{out}{err}")
        return out, err


def install(windows: Windows, wheel: Path, full: bool) -> None:
    wine_python.remove_packages()
    if full:  # with the PyTorch of the other tests, since the newest reads no old pickles
        wine_python.install("pip", f"{wheel}[test]", "torch==2.13.0", "transformers", "peft")
        wine_python.install("--no-deps", "llms-from-scratch")
    else:
        wine_python.install("pip", f"{wheel}[plots,xlsx]", "hypothesis", "pytest")
    # Now as a user would: Windows' own pip judges the wheel's tags, and makes gptkern.exe.
    pip = [windows.python, "-m", "pip", "install", "--no-index"]
    windows.run(*pip, "--force-reinstall", "--no-deps", as_windows(wheel))
    windows.run(*pip, as_windows(wheel))  # which fails if a dependency is missing


def check_surprisals(windows: Windows, linux_python: str | Path) -> None:
    stimuli = windows.folder / "linux.csv"
    with stimuli.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(STIMULI)
    command = ["surprisal", "--column", "sentence"]
    expected = subprocess.check_output([linux_python, "-m", "gptkern", *command, stimuli]).decode()

    workbook, results = windows.folder / "mes données.xlsx", windows.folder / "mes résultats.csv"
    windows.run(windows.python, "-c", WRITE_WORKBOOK, workbook.name)
    windows.run(windows.gptkern, *command, as_windows(workbook), "-o", as_windows(results))
    printed, _ = windows.run(windows.gptkern, *command, workbook.name)
    for found in (results.read_text("utf-8-sig"), printed):
        expect(rows(found) == rows(expected), f"Linux has\n{expected}and Windows\n{found}")
    expect(len(rows(expected)) == 15, f"a row for each word was expected:\n{expected}")


def rows(table: str) -> list[list[str]]:
    return list(csv.reader(io.StringIO(table.removeprefix("\ufeff"))))


def check_sentence(windows: Windows) -> None:
    text, _ = windows.run(windows.gptkern, "generate", "Every effort moves you", "-n", "15")
    expect(text == f"Every effort moves you{SENTENCE}\n", f"it generated {text!r}")


def check_training(windows: Windows) -> None:
    (windows.folder / "story.txt").write_text(f"{STIMULI[2][1]} {STIMULI[1][1]}\n" * 99, "utf-8")
    train = TRAIN.split()
    windows.run(windows.gptkern, *train, "-o", "whole")
    windows.run(windows.python, "-c", CTRL_C_AT_STEP_30, *train, "-o", "stopped", status=130)
    _, notes = windows.run(windows.gptkern, *train, "-o", "stopped")
    expect("resuming after step 30" in notes, f"the run did not resume:\n{notes}")
    whole, resumed = (windows.folder / name / "model.safetensors" for name in ("whole", "stopped"))
    expect(whole.read_bytes() == resumed.read_bytes(), "the resumed run has other weights")


def passes(python: Path, *tests: str) -> bool:
    pytest = ["wine", python, "-m", "pytest", "-qrsfE", "--tb=short", "-pno:cacheprovider", *tests]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(pytest, cwd=CHECKOUT, env=wine_python.variables(), **pipes) as process:
        process.stdin.close()
        for line in process.stdout:
            print(line.decode(errors="replace").rstrip(), flush=True)
    return process.returncode == 0


def check(wheel: Path, full: bool = False, linux_python: str | Path = sys.executable) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="Zoë Łukasz ") as folder,
        wine_python.running() as python,
    ):
        windows = Windows(python, Path(folder))
        install(windows, wheel.resolve(), full)
        check_surprisals(windows, linux_python)  # first, since Linux downloads the weights
        check_sentence(windows)
        check_training(windows)
        print("Under Wine: Linux's surprisals, the known sentence, and a resumed run.", flush=True)
        groups = [[f"tests/{area}"] for area in AREAS] if full else [SHORT_TESTS]
        failed = [tests for tests in groups if not passes(python, *tests)]
        expect(not failed, f"under Wine, tests failed in {failed}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--full", action="store_true", help="run all the tests, not a few")
    parser.add_argument("--linux-python", default=sys.executable, help="one that has gptkern")
    check(**vars(parser.parse_args()))
