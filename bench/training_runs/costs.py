"""What the command costs beyond its steps."""

import os
import pty
import subprocess
import tempfile
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

import numpy as np

from bench import growth
from bench.report import RATIO, Figure, Row
from bench.timing import seconds_of
from bench.training_runs.setting import THREADS, Setting, command
from gptkern import AdamW, Config, Trainer
from gptkern._training_runs import log

_ROUNDS, _STEPS = 5, 100


def overhead(setting: Setting) -> Row:
    """On the model of characters, whose short steps hide the least, with the bar on a terminal."""
    config = Config(65, 64, 128, 4, 4, qkv_bias=True, tie_weights=True)
    trainer = Trainer(config, optimizer=AdamW(clip=1.0), threads=THREADS)
    ids = np.random.default_rng(0).integers(0, 65, (12, 65))
    step = partial(trainer.step, ids[:, :-1], ids[:, 1:])
    step()
    shares, steps = [], setting.steps or _STEPS
    for _ in range(1 if setting.steps else _ROUNDS):
        alone = fmean(seconds_of(step) for _ in range(steps))
        shares.append(alone / _step_of_the_command(setting, steps))
    return {
        "Speed beside Trainer.step's": Figure(median(shares), "{:.1%}", at_least=0.95),
        "Each round": ", ".join(f"{share:.1%}" for share in shares),
    }


def _step_of_the_command(setting: Setting, steps: int) -> float:
    """The mean time from one line of the log to the next, where that is a step's."""
    text = setting.data / "tinyshakespeare.txt"
    with tempfile.TemporaryDirectory(dir=setting.work) as folder:
        line = command("train", text, "-o", folder, "--new", "--characters", f"--steps={steps}")
        screen, terminal = pty.openpty()
        environment = os.environ | {"TERM": "xterm"}
        with subprocess.Popen(line, stdout=terminal, stderr=terminal, env=environment):
            os.close(terminal)
            with suppress(OSError), open(screen, "rb") as shown:
                shown.read()  # until the command closes its side
        lines = pairwise(log.read(Path(folder)))
        return fmean(now["seconds"] - last["seconds"] for last, now in lines if "lr" in now)


def token_file(setting: Setting) -> Row:
    """A run of one step, on 100 MB of ids and on 1 GB."""
    piece = np.random.default_rng(0).integers(0, 50257, 50_000_000, "<u2")
    costs, rounds = [], 1 if setting.steps else _ROUNDS
    for copies in (1, 10):
        with tempfile.TemporaryDirectory(dir=setting.work) as name:
            (folder := Path(name)).joinpath("input").touch()
            with (folder / "ids.bin").open("wb") as file:
                file.writelines([piece.data] * copies)
            line = "train ids.bin --new --steps=1 --threads=1 -o run-{}"
            costs.append(min(growth.run(folder, line.format(n)) for n in range(rounds)))
    small, large = costs
    return {
        "Processor seconds": f"{small.seconds:.2f} and {large.seconds:.2f}",
        "Their ratio": Figure(large.seconds / small.seconds, RATIO, at_most=1.1),
        "Peak MB": f"{small.megabytes:,.0f} and {large.megabytes:,.0f}",
        "The ratio of those": Figure(large.megabytes / small.megabytes, RATIO, at_most=1.02),
    }
