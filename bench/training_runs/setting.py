"""Where the data and the runs are, and how both sides are started."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import click

from bench.timing import seconds_of

THREADS = 2
TEMPLATE = "Instruction: {instruction}\nInput: {input}\nResponse:"
# PyTorch is often faster when glibc's allocator keeps its memory.
_KEEP_MEMORY = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=100000000000:"
    "glibc.malloc.hugetlb=1"
}


@dataclass(frozen=True)
class Setting:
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
            arguments = json.dumps(options | limits, default=str)
            line = [sys.executable, "-m", "bench.training_runs.pytorch", job, arguments]
            return json.loads(subprocess.check_output(line, env=os.environ | allocator))

        if self.steps:
            return run(_KEEP_MEMORY, steps=self.steps)
        return run(min({}, _KEEP_MEMORY, key=lambda one: min(run(one, steps=trial, folder=None))))


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "gptkern", *map(str, arguments), f"--threads={THREADS}"]
