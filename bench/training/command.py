"""A training step against its roof and PyTorch's best setting."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

import click

from bench import options, runtimes, targets
from bench.harness import Harness, subcommand
from bench.report import progress
from bench.roof import Limits
from bench.tables import RATIO, SHARE, Figure, Row
from bench.timing import Samples
from bench.training.contestants import SETTINGS, Trainee
from bench.training.jobs import JOBS
from gptkern import Config, Trainer

PYTORCH = ("torch", "transformers", "peft")


class Contest(NamedTuple):
    job: str
    dtype: str
    trainees: dict[str, Trainee]
    best: str | None  # of PyTorch's settings
    seconds: Samples  # of gptkern's steps and that setting's


def _contest(harness: Harness, job: str, source: str, dtype: str, settings: list[str]) -> Contest:
    """Of PyTorch's settings only the fastest in its trial stays loaded, to take turns."""
    trainees, best = {}, None
    with ExitStack() as stack:
        for name in ("gptkern", *settings):
            progress(f"Measuring: {job} in {dtype}, {name}")
            trainee = Trainee(name, job, source, dtype, harness.threads)
            trainees[name] = stack.enter_context(closing(trainee))
            ranked = sorted(list(trainees)[1:], key=lambda peer: trainees[peer].trial_seconds)
            best = next(iter(ranked), None)
            for slower in ranked[1:]:
                trainees[slower].close()
        finalists = {name: trainees[name].turn for name in ("gptkern", best) if name}
        seconds = harness.take_turns(finalists, probe=[harness.threads], warm_up=False)
    return Contest(job, dtype, trainees, best, seconds)


def _trials(contest: Contest) -> list[Row]:
    return [
        {
            "Runs as": name,
            "Tokens/s in its trial": Figure(JOBS[contest.job].tokens / trainee.trial_seconds),
            "Peak MB": Figure(trainee.peak_megabytes),
            "First loss": Figure(trainee.first_loss, "{:.4f}"),
        }
        for name, trainee in contest.trainees.items()
    ]


def _summary(contest: Contest, config: Config, limits: Limits) -> Row:
    job, target, dtype = JOBS[contest.job], targets.TRAINING[contest.job], contest.dtype
    roof, seconds = job.roof_seconds(config, limits, dtype), contest.seconds.median("gptkern")
    share, lead = target.speed.get(dtype, (None, None)) if dtype in limits.peaks else (None, None)
    ours, *peers = (trainee.peak_megabytes for trainee in contest.trainees.values())
    row: Row = {
        "Job": contest.job,
        "Type": dtype,
        "Tokens/s": Figure(job.tokens / seconds),
        "Roof": Figure(job.tokens / roof),
        "Share of roof": Figure(roof / seconds, SHARE, at_least=share),
        "Peak MB": Figure(ours, at_most=target.megabytes),
    }
    if best := contest.best:
        row |= {
            "PyTorch's best": best,
            "Its tokens/s": Figure(job.tokens / contest.seconds.median(best)),
            "Its share": Figure(roof / contest.seconds.median(best), SHARE),
            "Lead": Figure(contest.seconds.ratio(best, "gptkern"), RATIO, at_least=lead),
            "PyTorch's least MB": Figure(min(peers)),
        }
    return row


def _usual_settings(job: str) -> list[str]:
    """Compiling GPT-2 whole takes minutes, and only a small model feels the calls it saves."""
    return ["eager", "eager-kept", "compiled" if JOBS[job].new_model else "compiled-blocks"]


@subcommand(
    options.some_of("--jobs", list(JOBS), "Jobs"),
    click.option(
        "--dtype",
        "dtypes",
        multiple=True,
        type=click.Choice(["float32", "bfloat16"]),
        help="May be repeated. By default, those that the processor has instructions for.",
    ),
    click.option(
        "--pytorch",
        multiple=True,
        type=click.Choice([*SETTINGS, "none"]),
        help="A setting to try; may be repeated. By default, both eager ones and one compiled.",
    ),
    options.rounds(),
    options.model,
)
def training(harness: Harness, jobs: list[str], pytorch: Sequence[str]) -> None:
    """A training step's speed and memory, against its roof and PyTorch."""
    report, contests = harness.report, []
    if sys.platform != "linux":
        raise click.ClickException("only Linux reports a process's private memory")
    if "none" not in pytorch:
        if runtimes.missing(PYTORCH):
            raise click.UsageError("install torch, transformers and peft, or pass --pytorch none")
        report.uses(*PYTORCH)
    native = harness.probe.limits(harness.threads).peaks
    for job in jobs:
        source, new_model = harness.model, JOBS[job].new_model
        if new_model:  # It is saved, so that both sides start from the same weights.
            source = str(Trainer(new_model).save(harness.scratch / job))
        settings = [] if "none" in pytorch else list(dict.fromkeys(pytorch or _usual_settings(job)))
        for dtype in harness.dtypes or [d for d in targets.TRAINING[job].speed if d in native]:
            contest = _contest(harness, job, source, dtype, settings)
            report.samples[f"{job}:{dtype}"] = contest.seconds.rounds
            report.table(f"{job} in {dtype}", _trials(contest))
            contests.append((contest, new_model or harness.config))
    report.table(*harness.probe.table(harness.threads))
    limits = harness.probe.limits(harness.threads)
    report.table("Training", [_summary(*pair, limits) for pair in contests])
