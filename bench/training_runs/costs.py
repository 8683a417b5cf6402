"""What the command costs beyond its steps."""

import json
import os
import subprocess
import tempfile
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

import numpy as np

from bench.commands import growth
from bench.tables import RATIO, Figure, Row
from bench.timing import seconds_of, take_turns
from bench.training_runs.workspace import THREADS, Workspace, command
from gptkern import AdamW, Config, Trainer

_ROUNDS, _STEPS = 5, 100


def overhead(workspace: Workspace) -> Row:
    """On the model of characters, whose short steps hide the least, with the bar on a terminal."""
    config = Config(65, 64, 128, 4, 4, qkv_bias=True, tie_weights=True)
    trainer = Trainer(config, optimizer=AdamW(clip=1.0), threads=THREADS)
    ids = np.random.default_rng(0).integers(0, 65, (12, 65))
    step = partial(trainer.step, ids[:, :-1], ids[:, 1:])
    step()
    steps = workspace.steps or _STEPS
    contestants = {
        "alone": lambda _: fmean(seconds_of(step) for _ in range(steps)),
        "command": lambda _: _step_of_the_command(workspace, steps),
    }
    found = take_turns(contestants, rounds=1 if workspace.steps else _ROUNDS, warm_up=False)
    shares = found.ratios("alone", "command")
    return {
        "Speed beside Trainer.step's": Figure(median(shares), "{:.1%}", at_least=0.95),
        "Each round": ", ".join(f"{share:.1%}" for share in shares),
    }


def _step_of_the_command(workspace: Workspace, steps: int) -> float:
    """The mean time from one line of the log to the next, where that is a step's."""
    text = workspace.data / "tinyshakespeare.txt"
    with tempfile.TemporaryDirectory(dir=workspace.work) as folder:
        line = command("train", text, "-o", folder, "--new", "--characters", f"--steps={steps}")
        screen, terminal = os.openpty()
        environment = os.environ | {"TERM": "xterm"}
        with subprocess.Popen(line, stdout=terminal, stderr=terminal, env=environment):
            os.close(terminal)
            with suppress(OSError), open(screen, "rb") as shown:
                shown.read()  # until the command closes its side
        lines = pairwise(map(json.loads, Path(folder, "log.jsonl").read_bytes().splitlines()))
        return fmean(now["seconds"] - last["seconds"] for last, now in lines if "lr" in now)


def token_file(workspace: Workspace) -> Row:
    """A run of one step, on 100 MB of ids and on 1 GB."""
    piece = np.random.default_rng(0).integers(0, 50257, 50_000_000, "<u2")
    line, contestants = "train ids.bin --new --steps=1 --threads=1 -o run-{}", {}
    with tempfile.TemporaryDirectory(dir=workspace.work) as scratch:
        for name, copies in (("small", 1), ("large", 10)):
            (folder := Path(scratch, name)).mkdir()
            (folder / "input").touch()
            with (folder / "ids.bin").open("wb") as file:
                file.writelines([piece.data] * copies)
            contestants[name] = lambda n, folder=folder: growth.run(folder, line.format(n))
        small, large = growth.median_costs(contestants, 1 if workspace.steps else _ROUNDS)
    return {
        "Processor seconds": f"{small.seconds:.2f} and {large.seconds:.2f}",
        "Their ratio": Figure(large.seconds / small.seconds, RATIO, at_most=1.1),
        "Peak MB": f"{small.megabytes:,.0f} and {large.megabytes:,.0f}",
        "The ratio of those": Figure(large.megabytes / small.megabytes, RATIO, at_most=1.02),
    }
