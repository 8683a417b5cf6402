"""gptkern filter"""

import math
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import click

from gptkern._base import lock
from gptkern._base.files import atomic, check_destinations, check_standard_output
from gptkern._base.printable import printable
from gptkern._tools.cli import plot_file
from gptkern._tools.cli.arguments import PATH
from gptkern._tools.cli.output import counted, print_note
from gptkern._tools.cli.streams import ReaderLeft
from gptkern._tools.corpus import manifest
from gptkern._tools.corpus.finished_job import FinishedJob
from gptkern._tools.inputs import compression, formats


@click.command("filter")
@click.argument("folder", type=PATH)
@click.option("--min", "low", type=float, metavar="X", help="The lowest perplexity to keep.")
@click.option("--max", "high", type=float, metavar="X", help="The highest perplexity to keep.")
@click.option(
    "-o",
    "--output",
    required=True,
    type=PATH,
    metavar="OUT",
    help='A .jsonl, .jsonl.gz, .jsonl.zst or .parquet file to write. "-" is standard output.',
)
@plot_file.plot_flag("Plot the perplexities and the range.")
def command(
    folder: Path, low: float | None, high: float | None, output: Path, plot: Path | None
) -> None:
    """Keep the documents whose perplexity is in a range.

    FOLDER is the output of `gptkern corpus`. The rows that are kept are written as they were.

    \b
    Example:
      gptkern filter scores --min 10 --max 200 -o kept.jsonl.gz
    """
    low, high = 0.0 if low is None else low, math.inf if high is None else high
    if not low <= high:
        raise click.UsageError(f"no perplexity is from --min {low:g} to --max {high:g}")
    if (form := formats.format_of(name := str(output), "jsonl")) == "parquet":
        from gptkern._tools.inputs import parquet
    elif form not in ("json", "jsonl"):
        raise ValueError(
            "the rows that are kept are JSON Lines or Parquet, which does not fit the name "
            f"{name}; end it in .jsonl, .jsonl.gz, .jsonl.zst or .parquet"
        )
    finished = FinishedJob.open(folder)
    inputs = finished.locate_inputs()
    stored = [folder / own for own in (manifest.NAME, lock.NAME, *finished.manifest.part_names())]
    protected = [*(one.path for one in inputs), *stored]
    if str(output) == "-":
        check_standard_output([*protected, *filter(None, [plot])])
    check_destinations([None if str(output) == "-" else output, plot], protected)

    kept, summary = 0, None
    pieces = partial(finished.in_range, inputs, low, high, typed=form == "parquet")
    with suppress(ReaderLeft), _open(output) as file, compression.wrapped(file, name, "wb") as out:
        if form == "parquet":
            kept = parquet.write(out, pieces)
        else:
            is_shown = file.isatty()
            for line in chain.from_iterable(pieces()):
                kept += 1
                out.write(f"{printable(line.decode().rstrip())}\n".encode() if is_shown else line)
        file.flush()
        n_lines = sum(one.n_lines for one in finished.manifest.inputs)
        summary = f"kept {kept:,} of {counted(n_lines, 'line')}"
    if plot:
        from gptkern._tools.corpus.histogram import histogram

        plot_file.save(histogram(finished.perplexities(), low, high), plot)
    if summary:  # there is none if the reader of a pipe left early
        print_note(summary)


def _open(output: Path) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdout.buffer) if str(output) == "-" else atomic(output)
