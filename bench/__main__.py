"""python -m bench: gptkern against this machine's roof, its targets, NumPy and PyTorch."""

from pathlib import Path

import click

from bench import jobs, options
from bench.report import Report, progress
from bench.sections import SECTIONS
from bench.session import Session


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@options.some_of("--jobs", jobs.NAMES, "Whole jobs")
@options.dtypes
@options.some_of("--peers", ("transformers", "torch", "numpy"), 'What to compare with, or "none"')
@click.option("--kernels", default="", metavar="TEXT", help="Only kernels whose name has this.")
@options.rounds
@options.threads
@options.model
@options.text
@options.sentences
@options.json_path
def main(
    sections: tuple[str, ...],
    jobs: list[str],
    dtypes: list[str],
    peers: list[str],
    kernels: str,
    json_path: Path | None,
    **choices: object,
) -> None:
    """Measure gptkern's speed and memory. With no section named, run them all."""
    report = Report(json_path, options.setup(**choices))
    session = Session(report, dtypes, jobs, peers, kernel_filter=kernels, **choices)
    with options.one_line_errors(), session:
        for name in sections or SECTIONS:
            progress(f"Measuring: {name}")
            SECTIONS[name](session)
    report.finish()


if __name__ == "__main__":
    main(prog_name="python -m bench")
