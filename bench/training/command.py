"""A training step in each type, against its roof, PyTorch's best settings and another build."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import click

import gptkern
from bench import options, runtimes, targets
from bench.harness import Harness, subcommand
from bench.memory import available_megabytes
from bench.report import progress
from bench.tables import RATIO, SHARE, Figure, Row
from bench.timing import Samples
from bench.training.contestants import SETTINGS, Trainee
from bench.training.jobs import JOBS
from bench.worker import build_in

PYTORCH = ("torch", "transformers", "peft")
PYTORCH_TYPES = ("float32", "bfloat16")
ROOM = 1.5  # the memory that must stay free beside one of our types, over its own


class Contest(NamedTuple):
    job: str
    trainees: list[Trainee]
    rivals: dict[str, Trainee]  # "baseline", and PyTorch's best setting under its type
    seconds: Samples  # of the steps of all but PyTorch's other settings


def _label(trainee: Trainee) -> str:
    return f"{trainee.name}:{trainee.dtype}"


def _contest(
    harness: Harness, job: str, source: str, settings: dict[str, list[str]], baseline: list[str]
) -> Contest:
    """Of PyTorch's settings for a type, only the fastest in its trial stays loaded."""
    trainees, rivals = [], {}
    with ExitStack() as stack:

        def load(name: str, dtype: str, *python: list[str]) -> Trainee:
            progress(f"Loading: {job} in {dtype}, {name}")
            trainees.append(Trainee(name, dtype, job, source, harness.threads, *python))
            return stack.enter_context(closing(trainees[-1]))

        for dtype, names in settings.items():
            for name in names:
                tried = load(name, dtype)
                pair = {tried, rivals.get(dtype, tried)}
                rivals[dtype], *slower = sorted(pair, key=attrgetter("trial_seconds"))
                for loser in slower:
                    loser.close()
        if baseline:
            rivals["baseline"] = load("baseline", "float32", baseline)
        finalists = list(rivals.values())
        for dtype in sorted(harness.dtypes, key=targets.INTEGER_DEFAULT.__ne__):
            finalists.append(ours := load("gptkern", dtype))
            if available_megabytes() < ROOM * ours.peak_megabytes:
                ours.park()
                harness.report.note(f"For lack of memory, {job} loaded {dtype} anew for each turn.")
        turns = {_label(trainee): trainee.turn for trainee in finalists}
        seconds = harness.take_turns(turns, probe=[harness.threads], warm_up=False)
    return Contest(job, trainees, rivals, seconds)


def _least(job: str, dtype: str, native: bool) -> dict[str, float]:
    """A type's least share of the "roof", and its least lead over each rival."""
    least = {}
    if dtype == targets.INTEGER_DEFAULT:
        least = targets.integer_leads(job, gptkern.info()["isa"])
        if "amx_bf16" in Path("/proc/cpuinfo").read_text():
            least.pop("bfloat16", None)
    elif native and dtype in targets.TRAINING[job].speed:
        least["roof"], least[dtype] = targets.TRAINING[job].speed[dtype]
    if os.environ.get("GPTKERN_ISA"):  # which holds back neither PyTorch nor the probe
        return {name: lead for name, lead in least.items() if name == "baseline"}
    return least


def _row(harness: Harness, contest: Contest, trainee: Trainee) -> Row:
    job, label, dtype = JOBS[contest.job], _label(trainee), trainee.dtype
    row: Row = {"Runs as": trainee.name, "Type": dtype, "Tokens/s": None}
    if trainee.trial_seconds:
        row["In its trial"] = Figure(job.tokens / trainee.trial_seconds)
    row["First loss"] = Figure(trainee.first_loss, "{:.4f}")
    row["Peak MB"] = Figure(trainee.peak_megabytes)
    if label not in contest.seconds.rounds:
        return row
    limits, is_ours = harness.probe.limits(harness.threads), trainee.name == "gptkern"
    least = _least(contest.job, dtype, dtype in limits.peaks) if is_ours else {}
    seconds = contest.seconds.median(label)
    roof = job.roof_seconds(job.new_model or harness.config, limits, dtype)
    row["Tokens/s"], row["Roof"] = Figure(job.tokens / seconds), Figure(job.tokens / roof)
    row["Share of roof"] = Figure(roof / seconds, SHARE, least.get("roof"))
    if not is_ours:
        return row
    if dtype in (target := targets.TRAINING[contest.job]).speed:
        row["Peak MB"] = Figure(trainee.peak_megabytes, at_most=target.megabytes)
    for name, rival in contest.rivals.items():
        lead = Figure(contest.seconds.ratio(_label(rival), label), RATIO, least.get(name))
        row["Over the baseline" if name == "baseline" else f"Over PyTorch's {name}"] = lead
    if baseline := contest.rivals.get("baseline"):
        more = trainee.peak_megabytes - baseline.peak_megabytes
        row["MB above the baseline"] = Figure(more, at_most=targets.MEGABYTES_ABOVE_BASELINE)
    return row


def _settings(job: str, dtype: str, chosen: Sequence[str]) -> list[str]:
    # Compiling GPT-2 whole takes minutes, and only a small model feels the calls it saves.
    usual = ["eager", "eager-kept", "compiled" if JOBS[job].new_model else "compiled-blocks"]
    return [name for name in SETTINGS if {name, f"{name}:{dtype}"} & set(chosen or usual)]


@subcommand(
    options.some_of("--jobs", list(JOBS), "Jobs"),
    options.dtypes,
    click.option(
        "--pytorch",
        multiple=True,
        type=click.Choice(
            [*SETTINGS, *(f"{s}:{dtype}" for s in SETTINGS for dtype in PYTORCH_TYPES), "none"]
        ),
        metavar="SETTING[:TYPE]",
        help=f"To try; may be repeated: {', '.join(SETTINGS)}; or none. "
        "By default, both eager ones and one compiled.",
    ),
    *options.BASELINE,
    options.rounds(),
    options.model,
)
def training(
    harness: Harness,
    jobs: list[str],
    pytorch: Sequence[str],
    baseline: list[str],
    baseline_name: str | None,
) -> None:
    """A training step's speed and memory, against its roof, PyTorch and another build's float32."""
    report, dtypes = harness.report, []
    if sys.platform != "linux":
        raise click.ClickException("only Linux reports a process's private memory")
    del report.settings["baseline"]
    if baseline:
        report.versions["baseline build"] = build_in(baseline)
    if "none" not in pytorch:
        if runtimes.missing(PYTORCH):
            raise click.UsageError("install torch, transformers and peft, or pass --pytorch none")
        report.uses(*PYTORCH)
        dtypes = [d for d in PYTORCH_TYPES if d in harness.probe.limits(harness.threads).peaks]
        if "AuthenticAMD" in Path("/proc/cpuinfo").read_text():
            report.note("PyTorch's float32 is not on its best footing: MKL is slow on AMD.")
    for job in jobs:
        source, new_model = harness.model, JOBS[job].new_model
        if new_model:  # It is saved, so that all start from the same weights.
            source = str(gptkern.Trainer(new_model).save(harness.scratch / job))
        settings = {dtype: _settings(job, dtype, pytorch) for dtype in dtypes}
        contest = _contest(harness, job, source, settings, baseline)
        report.samples[job] = contest.seconds.rounds
        report.table(job, [_row(harness, contest, trainee) for trainee in contest.trainees])
    report.table(*harness.probe.table(harness.threads))
