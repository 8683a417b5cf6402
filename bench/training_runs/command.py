"""Whole runs of `gptkern train` with its defaults, on two threads."""

import tempfile
from pathlib import Path

import click

from bench import options, runtimes
from bench.report import Report
from bench.training_runs import chat, costs, jobs, vocabulary
from bench.training_runs.workspace import THREADS, Workspace
from bench.worker import build_in

PARTS = {
    "verdict": jobs.verdict,
    "characters": jobs.characters,
    "spam": jobs.spam,
    "instructions": jobs.instructions,
    "chat": chat.chat,
    "vocabulary": vocabulary.vocabulary,
    "fine-tuning": jobs.fine_tuning,
    "overhead": costs.overhead,
    "token-file": costs.token_file,
}


@options.subcommand(
    click.argument("data", type=options.FOLDER),
    click.argument("parts", nargs=-1, type=click.Choice(list(PARTS))),
    click.option("--keep", type=options.FOLDER, help="Leave the runs in this folder."),
    click.option("--steps", type=click.IntRange(2), help="Cut every run short, to try this."),
    click.option("--pytorch", is_flag=True, help="Also run PyTorch's side."),
    *options.BASELINE,
    options.rounds(1),
    options.model,
)
def training_runs(
    report: Report,
    data: Path,
    parts: tuple[str, ...],
    keep: Path | None,
    steps: int | None,
    pytorch: bool,
    baseline: list[str],
    baseline_name: str | None,
    rounds: int,
    model: str,
) -> None:
    """Whole runs of `gptkern train`: all, or the PARTS named.

    DATA is a folder with tinyshakespeare.txt, and from Raschka's book the-verdict.txt,
    spam-train.csv, spam-validation.csv, spam-test.csv and instructions.json.
    """
    del report.settings["data"], report.settings["keep"], report.settings["baseline"]
    report.settings["threads"] = THREADS
    if pytorch:
        if runtimes.missing(("torch", "transformers")):
            raise click.UsageError("--pytorch needs torch and transformers")
        report.uses("torch", "transformers")
    if baseline:
        report.versions["baseline build"] = build_in(baseline)
    with tempfile.TemporaryDirectory() as scratch:
        (work := keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in parts or PARTS:
            figures = PARTS[name](Workspace(data, work, model, steps, baseline, pytorch, rounds))
            report.table(name, [{"Measure": key, "Result": cell} for key, cell in figures.items()])
