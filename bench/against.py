"""python -m bench.against: this build's speed and memory beside another build's."""

import os
import sys
from pathlib import Path
from statistics import median
from unittest import mock

import click

import gptkern
from bench import jobs, options, runtimes, targets
from bench.report import SHARE, Figure, Report, Row, progress
from bench.sections import new_process
from bench.session import Session
from bench.worker import Worker


def _package_file(_: object) -> Path:
    return Path(gptkern.__file__)


def _has_sessions(_: object) -> bool:
    return hasattr(gptkern.GPT2, "session")


def _load_other(session: Session, folder: Path, dtype: str) -> Worker | None:
    """None if that build lacks the type."""
    arguments = f"gptkern:{dtype}", session.model, None, session.threads
    try:
        with mock.patch.object(sys, "path", [str(folder), *sys.path]):
            worker = Worker(session.threads, runtimes.load, *arguments)
    except ValueError as error:
        if str(error).startswith("dtype must be"):
            return None
        raise
    if not worker.call(_package_file).is_relative_to(folder):
        worker.close()
        raise click.ClickException(f"{folder} holds no gptkern")
    return worker


def _speeds(session: Session, other: Worker, dtype: str) -> list[Row]:
    """The two take turns to go first, and each round gives one ratio."""
    rows: list[Row] = []
    entry = f"gptkern:{dtype}"
    for name in dict.fromkeys(jobs.timed_as(name, entry) for name in session.job_names):
        job = session.jobs[name]
        if job.kind == "read" and not other.call(_has_sessions):
            session.report.note(f"{name} is left out: the other build has no sessions.")
            continue
        runs = {worker: (worker, job) for worker in (session.worker(entry), other)}
        ours, theirs = session.rates(runs).values()
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        rows.append(
            {
                "Job": name,
                "Type": dtype,
                "Tokens/s": Figure(median(ours)),
                "The other's": Figure(median(theirs)),
                "Median ratio": Figure(median(ratios), SHARE, 1 - targets.REGRESSION),
                "Least": Figure(min(ratios), SHARE),
                "Most": Figure(max(ratios), SHARE),
            }
        )
    return rows


def _memory(session: Session, folder: Path, dtype: str) -> list[Row]:
    own = new_process.peak_megabytes(session, dtype)
    with mock.patch.dict(os.environ, PYTHONPATH=str(folder)):
        other = new_process.peak_megabytes(session, dtype)
    return [
        {
            "Work": work,
            "Type": dtype,
            "MB": Figure(ours),
            "The other's": Figure(theirs),
            "Ratio": Figure(ours / theirs, SHARE, at_most=1 + targets.REGRESSION),
        }
        for work, ours, theirs in zip(("scoring", "generating"), own, other, strict=True)
    ]


@click.command()
@click.argument(
    "folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
)
@options.some_of("--jobs", jobs.NAMES, "Whole jobs")
@options.dtypes
@click.option("--rounds", type=click.IntRange(1), default=9, show_default=True)
@options.threads
@options.model
@options.text
@options.sentences
@options.json_path
def main(
    folder: Path, jobs: list[str], dtypes: list[str], json_path: Path | None, **choices: object
) -> None:
    """Compare with the gptkern that `pip install --no-deps --target FOLDER` has put there."""
    report = Report(json_path, options.setup(**choices))
    with options.one_line_errors(), Session(report, dtypes, jobs, [], **choices) as session:
        for dtype in dtypes:
            progress(f"Measuring: {dtype}")
            other = _load_other(session, folder, dtype)
            if other is None:
                report.note(f"{dtype} is left out: the other build lacks it.")
                continue
            with other:
                report.table(f"Speed in {dtype}", _speeds(session, other, dtype))
            if sys.platform == "linux":
                report.table(f"Peak RssAnon in {dtype}", _memory(session, folder, dtype))
    report.finish()


if __name__ == "__main__":
    main(prog_name="python -m bench.against")
