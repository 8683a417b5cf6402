"""python -m bench.builds: two installed builds, each behind a command that starts a Python."""

import json
import shlex
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import click

from bench import jobs, options
from bench.report import SHARE, Figure, Report, Row, progress

_SETTLE_SECONDS = 0.05  # for the other build's threads to stop spinning


class Build:
    """`bench.builds_worker` in that Python. It may be another system's, so they speak in lines."""

    def __init__(self, stack: ExitStack, python: str, *arguments: str) -> None:
        command = [*shlex.split(python), "-m", "bench.builds_worker", *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._python = python
        self._process = stack.enter_context(
            subprocess.Popen(command, cwd=Path(__file__).parents[1], text=True, **pipes)
        )
        self.description = self._answer()

    def rate(self, job: str, turn: int) -> float:
        time.sleep(_SETTLE_SECONDS)
        print(job, turn, file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> object:
        if not (line := self._process.stdout.readline()):
            raise click.ClickException(f"{self._python} ended without an answer")
        return json.loads(line)


def _compare(builds: list[Build], job: str, rounds: int, target: float) -> Row:
    """After a round to warm up, the two take turns to go first, and each round gives one ratio."""
    rates: dict[Build, list[float]] = {build: [] for build in builds}
    for turn in range(1 + rounds):
        for build in builds[:: -1 if turn % 2 else 1]:
            rates[build].append(build.rate(job, turn))
    ours, theirs = (found[1:] for found in rates.values())
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return {
        "Job": job,
        "Tokens/s": Figure(median(ours)),
        "The baseline's": Figure(median(theirs)),
        "Median ratio": Figure(median(ratios), SHARE, target),
        "Least": Figure(min(ratios), SHARE),
        "Most": Figure(max(ratios), SHARE),
    }


@click.command()
@click.argument("python")
@click.argument("baseline")
@options.some_of("--jobs", (*jobs.NAMES, "train"), "Whole jobs (train is always in float32)")
@options.dtypes
@click.option("--rounds", type=click.IntRange(1), default=9, show_default=True)
@click.option("--target", default=0.95, show_default=True, help="The least share of BASELINE's.")
@options.threads
@options.model
@options.json_path
def main(
    python: str,
    baseline: str,
    jobs: list[str],
    dtypes: list[str],
    rounds: int,
    target: float,
    threads: int,
    model: str,
    json_path: Path | None,
) -> None:
    """Compare the speed of the gptkern in PYTHON with that in BASELINE.

    Each is a command, such as venv/bin/python or "python tests/installs/wine_python.py".
    """
    report = Report(json_path, options.setup(model=model, threads=threads, rounds=rounds))
    for dtype in dtypes:
        progress(f"Measuring: {dtype}")
        with ExitStack() as stack:
            builds = [Build(stack, one, model, dtype, str(threads)) for one in (python, baseline)]
            report.note(f"{builds[0].description}, beside {builds[1].description}")
            rows = [_compare(builds, job, rounds, target) for job in jobs]
        report.table(f"Speed in {dtype}", rows)
    report.finish()


if __name__ == "__main__":
    main(prog_name="python -m bench.builds")
