"""Whether the default type learns as well as float32, over several seeds."""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import click

from bench import options, targets
from bench.report import Report
from bench.tables import Figure, Row
from bench.training_runs.jobs import arguments
from bench.training_runs.workspace import THREADS, Run, Workspace

LONG, LONG_STEPS = "characters-long", 10_000
JOBS = (LONG, "characters", "verdict", "spam", "instructions", "fine-tuning")
LOSS = "{:.4f}"


def compared(exact: list[Run], other: list[Run]) -> list[Row]:
    """The spread is float32's, so that a type cannot pass by being erratic."""
    rows, means, spreads = [], [], []
    for runs in (exact, other):
        losses = [run.result["valid_loss"] for run in runs]
        means.append(fmean(losses))
        spreads.append(max(losses) - min(losses))
        rows.append(
            {
                "Type": runs[0].dtype,
                "Steps": ", ".join(str(run.result["steps"]) for run in runs),
                "Validation losses": ", ".join(map(LOSS.format, losses)),
                "Mean": Figure(means[-1], LOSS),
                "Spread": Figure(spreads[-1], LOSS),
            }
        )
    most = max(targets.SEEDS_LOSS, spreads[0])
    rows[1]["Distance from float32"] = Figure(abs(means[1] - means[0]), LOSS, at_most=most)
    return rows


@options.subcommand(
    click.argument("data", type=options.FOLDER),
    click.argument("jobs", nargs=-1, type=click.Choice(JOBS)),
    click.option("--seeds", type=click.IntRange(1), default=3, help=f"{LONG} takes one."),
    click.option("--dtype", type=click.Choice(options.DTYPES[1:]), help="In the default's place."),
    click.option("--steps", type=click.IntRange(2), help="Cut every run short."),
    options.model,
)
def training_seeds(
    report: Report,
    data: Path,
    jobs: tuple[str, ...],
    seeds: int,
    dtype: str | None,
    steps: int | None,
    model: str,
) -> None:
    """The default type's validation loss against float32's: on all jobs, or the JOBS named.

    DATA is as for training-runs. Nothing is timed, so two runs go at once, on a thread each.
    """
    del report.settings["data"]
    with ExitStack() as stack:
        workspace = Workspace(
            data, Path(stack.enter_context(tempfile.TemporaryDirectory())), model, steps
        )
        pool = ThreadPoolExecutor(THREADS)
        stack.callback(pool.shutdown, cancel_futures=True)

        def train(job: str, words: list[object], kind: str | None, seed: int) -> Run:
            flags = [f"--seed={seed}", *([f"--dtype={kind}"] if kind else [])]
            run = workspace.train(f"{job}-{kind}-{seed}", *words, *flags, threads=1)
            shutil.rmtree(run.folder)
            return run

        started = {}
        for job in dict.fromkeys(jobs or JOBS):
            words, count = arguments(workspace, "characters" if job == LONG else job), seeds
            if job == LONG:
                words, count = [*words, f"--steps={steps or LONG_STEPS}"], 1
            started[job] = [
                [pool.submit(train, job, words, kind, seed) for seed in range(count)]
                for kind in ("float32", dtype)
            ]
        for job, sides in started.items():
            exact, other = ([run.result() for run in side] for side in sides)
            if other[0].dtype == "float32":
                report.note(f"The default for {job} is float32 here; --dtype tries another type.")
            report.table(job, compared(exact, other))
