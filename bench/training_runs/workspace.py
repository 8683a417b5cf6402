"""Where the data and the runs are, and how both sides are started."""

import json
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

import click

from bench.memory import PeakMemory
from bench.runtimes import PEER_ALLOCATOR
from bench.worker import THIS_PYTHON, Worker

THREADS = 2
TEMPLATE = "Instruction: {instruction}\nInput: {input}\nResponse:"


_SAMPLE_SECONDS = 0.02  # of memory: more often would take time from the run


class Run(NamedTuple):
    folder: Path
    seconds: float  # of the whole command
    megabytes: float
    plan: dict[str, Any]
    result: dict[str, Any]
    dtype: str


@dataclass(frozen=True)
class Workspace:
    data: Path
    work: Path
    model: str
    steps: int | None  # cuts every run short, to try the benchmark itself
    baseline: Sequence[str] = ()
    with_pytorch: bool = False
    rounds: int = 1

    def train(
        self,
        name: str,
        *arguments: object,
        python: Sequence[str] = THIS_PYTHON,
        threads: int = THREADS,
    ) -> Run:
        if (folder := self.work / name).exists():
            raise click.ClickException(f"{folder} is there already, so nothing would be trained")
        model = [] if "--new" in arguments else ["--model", self.model]
        steps = ["--steps", self.steps] if self.steps else []
        words = "train", "-o", folder, *arguments, *model, *steps
        line, start = command(*words, python=python, threads=threads), time.perf_counter()
        with subprocess.Popen(line, stdout=2) as process:
            memory = PeakMemory(process.pid, _SAMPLE_SECONDS)
        seconds, megabytes = time.perf_counter() - start, memory.stop()
        if process.returncode:
            raise click.ClickException(f"the run {name} ended with status {process.returncode}")
        record = json.loads((folder / "run.json").read_bytes())
        dtype = record["plan"].get("dtype") or record["options"].get("dtype", "float32")
        return Run(folder, seconds, megabytes, record["plan"], record["result"], dtype)

    def pytorch(self, job: str, trial: int, **options: object) -> list[float]:
        """Each step's seconds, with the allocator that a trial of so many steps finds faster."""

        def run(allocator: dict[str, str], **limits: object) -> list[float]:
            module = "bench.training_runs.pytorch"
            with Worker(THREADS, import_module, module, environment=allocator) as worker:
                return worker.call(methodcaller("step_seconds", job, **options | limits))

        if self.steps:
            return run(PEER_ALLOCATOR, steps=self.steps)
        return run(min({}, PEER_ALLOCATOR, key=lambda a: min(run(a, steps=trial, folder=None))))


def command(
    *arguments: object, python: Sequence[str] = THIS_PYTHON, threads: int = THREADS
) -> list[str]:
    return [*python, "-m", "gptkern", *map(str, arguments), f"--threads={threads}"]
