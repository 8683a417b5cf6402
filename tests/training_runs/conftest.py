"""A folder with a tiny model and small files, and a spy on what the trainer is fed."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from gptkern import Trainer

ANIMALS = ["cat", "dog", "hen", "owl", "fox", "bat", "ant", "eel", "ram", "pig"]


@pytest.fixture(autouse=True)
def workplace(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_folder, "model")
    lines = [f"The {one} sat on the {other}.\n" for one in ANIMALS for other in ANIMALS]
    Path("story.txt").write_text("".join(lines))
    rows = [
        f"{label},{first} {animal} {word}\n"
        for first in ("The", "One")
        for animal in ANIMALS
        for label, word in [("Glad", "sang!"), ("sad", "wept.")]
    ]
    Path("moods.csv").write_text("mood,line\n" + "".join(rows))
    pairs = [{"animal": "cat", "cry": "meow"}, {"animal": "dog", "cry": "woof"}] * 10
    Path("cries.json").write_text(json.dumps(pairs))


@pytest.fixture
def cli(run_cli):
    """Runs a command line on one thread. Further arguments may hold spaces."""

    def run(command, *more, code=0):
        done = run_cli(*command.split(), *more, "--threads=1")
        assert done.code == code, done.err
        return done

    return run


@pytest.fixture
def refused(cli):
    """The one line of an error, after which all files must be as they were."""

    def snapshot():
        paths = [Path(folder, name) for folder, _, names in os.walk(".") for name in names]
        return {path: path.read_bytes() for path in paths}

    def run(command, *more, code=1):
        before = snapshot()
        done = cli(command, *more, code=code)
        assert snapshot() == before and done.out == ""
        assert done.err.splitlines()[-1].startswith("gptkern: error: ")
        assert "error: unexpected" not in done.err
        return done.err.splitlines()[-1]

    return run


@pytest.fixture
def fed(monkeypatch):
    """Each row that a step gets, as (inputs, targets)."""
    rows, step = [], Trainer.step

    def spy(self, inputs, targets, **options):
        pairs = zip(inputs, targets, strict=True)
        rows.extend((row.tolist(), np.asarray(wanted).tolist()) for row, wanted in pairs)
        return step(self, inputs, targets, **options)

    monkeypatch.setattr(Trainer, "step", spy)
    return rows


@pytest.fixture(scope="session")
def log_of():
    def read(folder, key):
        lines = map(json.loads, Path(folder, "log.jsonl").read_text().splitlines())
        return {line["step"]: line[key] for line in lines if key in line}

    return read
