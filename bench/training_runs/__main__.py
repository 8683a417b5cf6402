"""Runs `gptkern train` with its defaults on two threads, beside PyTorch: all, or the PARTS named.

DATA is a folder with tinyshakespeare.txt, and from Raschka's book spam-train.csv,
spam-validation.csv, spam-test.csv and instructions.json. bench/README.md has the method.
"""

import tempfile
from pathlib import Path

import click

from bench.report import Report
from bench.training_runs import costs, jobs
from bench.training_runs.setting import THREADS, Setting
from gptkern import info
from gptkern._checkpoints.places import DEFAULT_MODEL

PARTS = {
    "characters": jobs.characters,
    "spam": jobs.spam,
    "instructions": jobs.instructions,
    "fine-tuning": jobs.fine_tuning,
    "overhead": costs.overhead,
    "token-file": costs.token_file,
}
_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.command(help=__doc__)
@click.argument("data", type=_FOLDER)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--keep", type=_FOLDER, help="Leave the runs in this folder.")
@click.option("--model", default=DEFAULT_MODEL, help="The model to start from.")
@click.option("--steps", type=click.IntRange(2), help="Cut every run short, to try the benchmark.")
@click.option(
    "--json", "path", type=click.Path(path_type=Path), help="Also write the results here."
)
def main(
    data: Path,
    parts: tuple[str, ...],
    keep: Path | None,
    model: str,
    steps: int | None,
    path: Path | None,
) -> None:
    report = Report(path, {"isa": info()["isa"], "threads": THREADS, "model": model})
    with tempfile.TemporaryDirectory() as scratch:
        (work := keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in parts or PARTS:
            figures = PARTS[name](Setting(data, work, model, steps))
            report.table(name, [{"Measure": key, "Result": cell} for key, cell in figures.items()])
    report.finish()


if __name__ == "__main__":
    main()
