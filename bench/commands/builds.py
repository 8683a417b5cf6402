"""Two installed builds, each behind a command that starts a Python, through public names alone."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import click

from bench import jobs as inference
from bench import options, runtimes, targets
from bench.commands import new_process
from bench.harness import Harness, rate_of, subcommand
from bench.report import progress
from bench.tables import SECONDS, Figure, Row
from bench.timing import LEAST_ROUNDS, Contestant, take_turns
from bench.training import jobs as training
from bench.worker import Worker, build_in

OURS, BASELINE = "this", "baseline"
TRAINING_JOBS = {f"train-{name}": name for name in training.JOBS}
FIRST_TOKEN, FIRST_TOKEN_ROUNDS = "first-token", 5
SHARE = "{:.1%}"

Pythons = Mapping[str, Sequence[str]]


def _compare(
    harness: Harness,
    pythons: Pythons,
    seconds: float,
    label: Row,
    loading: Sequence[Any],
    contestant_in: Callable[[Worker], Contestant],
) -> Row:
    """In new processes, so that the peak of memory is this job's own."""
    progress(f"Measuring: {' in '.join(label.values())}")
    contestants, peaks = {}, {}
    with ExitStack() as stack:
        for side, python in pythons.items():
            worker = Worker(harness.threads, *loading, python=python, watch_memory=True)
            contestants[side] = contestant_in(stack.enter_context(worker))
            contestants[side](0)  # The warm-up: sampling memory would slow a timed round.
            if worker.memory:
                peaks[side] = worker.memory.stop()
        found = harness.take_turns(contestants, warm_up=False, deadline=time.monotonic() + seconds)
    harness.report.samples[":".join(label.values())] = found.rounds
    ratios = found.ratios(OURS, BASELINE)
    row = label | {
        "Tokens/s": Figure(found.median(OURS)),
        "The baseline's": Figure(found.median(BASELINE)),
        "Speed": Figure(found.ratio(OURS, BASELINE), SHARE, 1 - targets.REGRESSION),
        "Least": Figure(min(ratios), SHARE),
        "Most": Figure(max(ratios), SHARE),
        "Rounds": Figure(len(ratios)),
    }
    if len(peaks) == len(pythons):
        row["Peak MB"], row["The baseline's MB"] = Figure(peaks[OURS]), Figure(peaks[BASELINE])
        row["Memory"] = Figure(peaks[OURS] / peaks[BASELINE], SHARE, None, 1 + targets.REGRESSION)
    return row


def _training_rate(job: str, worker: Worker) -> Contestant:
    return lambda _: training.JOBS[job].tokens / worker.call(training.fastest_step, 0.1)


def _first_token(harness: Harness, pythons: Pythons) -> Row:
    dtype = harness.dtypes[0]
    contestants = {
        side: new_process.first_token(harness, "gptkern", dtype, python)
        for side, python in pythons.items()
    }
    found = take_turns(contestants, rounds=min(harness.rounds, FIRST_TOKEN_ROUNDS))
    later = found.median(OURS) - found.median(BASELINE)
    return {
        "Type": dtype,
        "Seconds": Figure(found.median(OURS), SECONDS),
        "The baseline's": Figure(found.median(BASELINE), SECONDS),
        "Later by": Figure(later, SECONDS, at_most=targets.FIRST_TOKEN_DELAY),
    }


@subcommand(
    click.argument("python", callback=options.python),
    click.argument("baseline", callback=options.python),
    options.baseline_name,
    options.some_of("--jobs", [*inference.NAMES, *TRAINING_JOBS, FIRST_TOKEN], "Jobs"),
    options.dtypes,
    options.rounds(15),
    click.option(
        "--seconds",
        type=click.FloatRange(0),
        default=2.5,
        help=f"For each job and type. After {LEAST_ROUNDS} rounds, none starts that would pass it.",
    ),
    options.model,
    options.text,
    options.sentences,
)
def builds(
    harness: Harness,
    python: list[str],
    baseline: list[str],
    baseline_name: str | None,
    jobs: list[str],
    seconds: float,
) -> None:
    """Speed and memory of the gptkern in PYTHON, beside that in BASELINE.

    Each is a command, such as venv/bin/python or "python tests/installs/wine_python.py".
    """
    report, pythons = harness.report, {OURS: python, BASELINE: baseline}
    del report.settings["python"], report.settings["baseline"]
    for side, command in pythons.items():
        report.versions[f"{side} build"] = build_in(command)
    compare = partial(_compare, harness, pythons, seconds)

    rows = []
    for dtype in harness.dtypes:
        entry = f"gptkern:{dtype}"
        loading = runtimes.load, entry, harness.model, None, harness.threads
        chosen = (inference.timed_as(name, entry) for name in jobs if name in inference.NAMES)
        for name in dict.fromkeys(chosen):
            contestant = partial(rate_of, job=harness.jobs[name])
            rows.append(compare({"Job": name, "Type": dtype}, loading, contestant))
    report.table("Inference", rows)

    rows = []
    for name in (TRAINING_JOBS[job] for job in jobs if job in TRAINING_JOBS):
        for dtype in (dtype for dtype in harness.dtypes if dtype in targets.TRAINING[name].speed):
            source = None if training.JOBS[name].new_model else harness.model
            loading = training.stepper, name, source, dtype, harness.threads
            contestant = partial(_training_rate, name)
            rows.append(compare({"Job": name, "Type": dtype}, loading, contestant))
    report.table("Training", rows)

    if FIRST_TOKEN in jobs:
        report.table("The first token of a new process", [_first_token(harness, pythons)])
