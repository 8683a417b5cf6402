"""Where the data and the runs are, and how both sides are started."""

import subprocess
import sys
from dataclasses import dataclass
from importlib import import_module
from operator import methodcaller
from pathlib import Path

import click

from bench.runtimes import PEER_ALLOCATOR
from bench.timing import seconds_of
from bench.worker import Worker

THREADS = 2
TEMPLATE = "Instruction: {instruction}\nInput: {input}\nResponse:"


@dataclass(frozen=True)
class Workspace:
    data: Path
    work: Path
    model: str
    steps: int | None  # cuts every run short, to try the benchmark itself

    def train(self, name: str, *arguments: object) -> tuple[Path, float]:
        """The run's folder, and the seconds that the whole command took."""
        if (folder := self.work / name).exists():
            raise click.ClickException(f"{folder} is there already, so nothing would be trained")
        model = [] if "--new" in arguments else ["--model", self.model]
        steps = ["--steps", self.steps] if self.steps else []
        line = command("train", "-o", folder, *arguments, *model, *steps)
        return folder, seconds_of(lambda: subprocess.run(line, stdout=sys.stderr, check=True))

    def pytorch(self, job: str, trial: int, **options: object) -> list[float]:
        """Each step's seconds, with the allocator that a trial of so many steps finds faster."""

        def run(allocator: dict[str, str], **limits: object) -> list[float]:
            module = "bench.training_runs.pytorch"
            with Worker(THREADS, import_module, module, environment=allocator) as worker:
                return worker.call(methodcaller("step_seconds", job, **options | limits))

        if self.steps:
            return run(PEER_ALLOCATOR, steps=self.steps)
        return run(min({}, PEER_ALLOCATOR, key=lambda a: min(run(a, steps=trial, folder=None))))


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "gptkern", *map(str, arguments), f"--threads={THREADS}"]
