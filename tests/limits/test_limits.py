"""Each figure in docs/limits.md is the one that is enforced, within a cap on memory and time."""

import re
import subprocess
import sys
from pathlib import Path

import past_limits
import pytest

ROOT = Path(__file__).parents[2]
TABLE = (ROOT / "docs/limits.md").read_text("utf-8").split("\n## ")[0]
LIMITS = dict(re.findall(r"^\| (.+?) \| (.+?) \|", TABLE, re.M)[2:])
UNITS = {"": 1, "bytes": 1, "MiB": 2**20, "GiB": 2**30}
# Refusals that have no fixed figure to name.
WORDING = {
    "claimed_layers": "1000000000",
    "weights": r"MemoryError: .* GB .* this (machine has|container)",
    "training": r"MemoryError: .* GB .* only a smaller model would fit",
    "training_row": "33 tokens.* 32",
    "product": r"MemoryError: .*16\.0 GiB",
    "context": "33 tokens.* 32",
    "header": "(?i)header ?too ?large",
    "window": "too much memory",
}
LINE_ERRORS = {"nested_id", "long_id", "line"}  # after which a corpus job goes on


def figure(start):
    (text,) = (limit for row, limit in LIMITS.items() if row.startswith(start))
    number, _, unit = text.replace(",", "").partition(" ")
    return text, int(number) * UNITS[unit] if number.isdigit() else 0


def test_every_row_of_the_table_is_tried():
    tried = tuple(past_limits.CASES.values())
    assert all(row.startswith(tried) or row.endswith("on the GPU") for row in LIMITS)


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
@pytest.mark.parametrize("name", past_limits.CASES)
def test_past_a_limit_comes_a_refusal_that_names_it(name, tiny_folder, tmp_path):
    text, limit = figure(past_limits.CASES[name])
    command = [sys.executable, past_limits.__file__, name, str(limit), tiny_folder]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode in ((0,) if name in LINE_ERRORS else (1, 2)), done.stderr
    assert "Traceback" not in done.stderr and "unexpected" not in done.stderr
    wording = WORDING.get(name, rf"(?<![\d,])({text}|{limit}|{limit:,})(?!,?\d)")
    assert re.search(wording, done.stderr.splitlines()[-1])


@pytest.mark.parametrize("row", [row for row in LIMITS if row.endswith("on the GPU")])
def test_the_gpus_limits_are_those_in_its_source(row):
    # To reach them takes a GPU and gigabytes of input.
    sources = "".join(path.read_text("utf-8") for path in ROOT.glob("csrc/cuda/*.[ch]*"))
    powers = re.findall(r'<= 1 << (\d+),\s+"on the GPU', sources)
    assert figure(row)[1] in [2 ** int(power) for power in powers]
