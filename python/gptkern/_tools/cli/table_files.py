"""The options of a command that reads a table and writes one, and what they do."""

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from gptkern._base.files import atomic
from gptkern._base.printable import printable
from gptkern._tools import inputs
from gptkern._tools.cli.options import PATH, with_options
from gptkern._tools.cli.output import write
from gptkern._tools.inputs.reader import Reader

output_option = click.option(
    "-o", "--output", type=PATH, metavar="OUT", help="A .csv, .tsv, .jsonl or .xlsx file to write."
)
verbatim_option = click.option(
    "--verbatim", is_flag=True, help="Put no apostrophe before cells like =1+1 or -ing."
)
methods_option = click.option(
    "--methods", is_flag=True, help="Describe the run for a methods section, on standard error."
)
_READING_OPTIONS = (
    click.option(
        "--format",
        "form",
        type=click.Choice(inputs.INPUT_FORMATS),
        show_default="from its name",
        help="The format of FILE.",
    ),
    click.option("--encoding", metavar="NAME", show_default="UTF-8", help="The encoding of FILE."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook to read."),
)


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that say how to read a table, and passes them as one, `reader`."""

    @functools.wraps(command)
    def with_reader(form: str | None, encoding: str | None, sheet: str | None, **rest: Any) -> None:
        command(reader=Reader(form, encoding, sheet), **rest)

    return with_options(with_reader, _READING_OPTIONS)


class Writer:
    """Where a result table goes: the file that -o names, or else standard output."""

    def __init__(self, output: Path | None, *, verbatim: bool, as_json: bool = False) -> None:
        self.path = None if str(output) == "-" else output
        self._form = inputs.format_of(str(self.path or ""), "json" if as_json else "csv")
        self._verbatim = verbatim
        if as_json and self._form not in ("json", "jsonl"):
            raise click.UsageError(f"--json does not fit the name {output}")

    def check_fits(self, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Takes what is known of each row before scoring, so that a refusal comes first."""
        if self._form == "xlsx":
            from gptkern._tools.inputs import workbook

            workbook.check_fits(columns, rows)

    def write(self, title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        form, verbatim = self._form, self._verbatim
        if self.path:
            with atomic(self.path) as stream:
                inputs.write(stream, form, columns, rows, verbatim=verbatim, title=title)
        elif sys.stdout.isatty():
            for line in inputs.lines(form, columns, rows, verbatim=verbatim):
                write(printable(line, keep="\n"))
        else:
            inputs.write(sys.stdout.buffer, form, columns, rows, verbatim=verbatim)
