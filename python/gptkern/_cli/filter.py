"""gptkern filter"""

import math
import sys
from contextlib import nullcontext
from pathlib import Path

import click

from gptkern._base.files import atomic, check_destination
from gptkern._base.printable import printable
from gptkern._cli.options import PATH
from gptkern._cli.output import counted, note, write
from gptkern._corpus import manifest, shards
from gptkern._corpus.folder import Scores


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
    help='The file to write, compressed if it ends in .gz or .zst. "-" is standard output.',
)
@click.option("--plot", type=PATH, metavar="IMAGE", help="Plot the perplexities and the range.")
def filter_corpus(
    folder: Path, low: float | None, high: float | None, output: Path, plot: Path | None
) -> None:
    """Write the lines of a scored corpus whose perplexity is in a range."""
    low, high = 0.0 if low is None else low, math.inf if high is None else high
    if not low <= high:
        raise click.UsageError(f"no perplexity is from --min {low:g} to --max {high:g}")
    scores = Scores.open(folder)
    inputs = scores.locate_inputs()
    stored = [folder / name for name in (manifest.NAME, *scores.manifest.part_names())]
    to_stdout = str(output) == "-"
    if not to_stdout:
        check_destination(output, [*inputs, *stored])
    if plot:
        from gptkern._cli import plot_file
        from gptkern._corpus.histogram import histogram

        plot_file.check_name(plot)
        plot_file.save(histogram(scores.perplexities(), low, high), plot)

    kept = 0
    to_terminal = to_stdout and sys.stdout.isatty()
    with (
        nullcontext(sys.stdout.buffer) if to_stdout else atomic(output) as file,
        shards.compressed(file, output, "wb") as stream,
    ):
        for line in scores.lines_in_range(inputs, low, high):
            kept += 1
            if to_terminal:
                write(printable(line.decode().rstrip()) + "\n")
            else:
                stream.write(line)
    note(f"kept {kept:,} of {counted(sum(i.n_lines for i in scores.manifest.inputs), 'line')}")
