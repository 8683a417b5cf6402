"""Whole runs of `gptkern train` with its defaults, on two threads."""

import tempfile
from importlib.util import find_spec
from pathlib import Path

import click

from bench import options
from bench.report import Report
from bench.training_runs import costs, jobs
from bench.training_runs.workspace import THREADS, Workspace

PARTS = {
    "characters": jobs.characters,
    "spam": jobs.spam,
    "instructions": jobs.instructions,
    "fine-tuning": jobs.fine_tuning,
    "overhead": costs.overhead,
    "token-file": costs.token_file,
}


@options.subcommand(
    click.argument("data", type=options.FOLDER),
    click.argument("parts", nargs=-1, type=click.Choice(list(PARTS))),
    click.option("--keep", type=options.FOLDER, help="Leave the runs in this folder."),
    click.option("--steps", type=click.IntRange(2), help="Cut every run short, to try this."),
    options.model,
)
def training_runs(
    report: Report,
    data: Path,
    parts: tuple[str, ...],
    keep: Path | None,
    steps: int | None,
    model: str,
) -> None:
    """Whole runs of `gptkern train` beside PyTorch: all, or the PARTS named.

    DATA is a folder with tinyshakespeare.txt, and from Raschka's book spam-train.csv,
    spam-validation.csv, spam-test.csv and instructions.json.
    """
    del report.settings["data"], report.settings["keep"]
    report.settings["threads"] = THREADS
    report.uses(*filter(find_spec, ("torch", "transformers")))
    with tempfile.TemporaryDirectory() as scratch:
        (work := keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in parts or PARTS:
            figures = PARTS[name](Workspace(data, work, model, steps))
            report.table(name, [{"Measure": key, "Result": cell} for key, cell in figures.items()])
