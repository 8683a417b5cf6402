"""The flags of a command that reads a table and writes one, and what they do."""

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from gptkern._base.files import atomic
from gptkern._base.options import declared
from gptkern._base.printable import printable
from gptkern._tools.cli.arguments import PATH
from gptkern._tools.cli.flags import flags
from gptkern._tools.cli.output import json_flag, write
from gptkern._tools.inputs import compression, formats
from gptkern._tools.inputs.reader import InputOptions, Reader


class Writer:
    """Where a result table goes: the file that -o names, or else standard output."""

    def __init__(self, output: Path | None, *, verbatim: bool, as_json: bool = False) -> None:
        self.path = None if str(output) == "-" else output
        self._form = formats.format_of(str(self.path or ""), "json" if as_json else "csv")
        self._verbatim = verbatim
        if self._form == "parquet":
            raise ValueError(f"{output}: only `filter` writes Parquet; use .csv, .jsonl or .xlsx")
        compression.errors(str(output))  # a missing extra is found before the work
        if as_json and self._form not in ("json", "jsonl"):
            raise click.UsageError(f"--json does not fit the name {output}")

    @classmethod
    def beside_summary(cls, output: Path | None, *, verbatim: bool, as_json: bool) -> "Writer":
        """For a command whose --json is about its summary, not its table."""
        if as_json and str(output) == "-":
            raise click.UsageError("--json and -o - both want standard output; give -o a file")
        return cls(output, verbatim=verbatim)

    def check_fits(self, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Takes what is known of each row before scoring, so that a refusal comes first."""
        if self._form == "xlsx":
            from gptkern._tools.inputs import workbook

            workbook.check_fits(columns, rows)

    def write(self, title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        form, verbatim = self._form, self._verbatim
        if self.path:
            with atomic(self.path) as raw, compression.wrapped(raw, self.path.name, "wb") as stream:
                formats.write(stream, form, columns, rows, verbatim=verbatim, title=title)
        elif sys.stdout.isatty():
            for line in formats.lines(form, columns, rows, verbatim=verbatim):
                write(printable(line, keep="\n"))
        else:
            formats.write(sys.stdout.buffer, form, columns, rows, verbatim=verbatim)


def table_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Passes `output`, `verbatim` and `as_json`, and as `reader` how to read the input."""

    @click.option(
        "-o",
        "--output",
        type=PATH,
        metavar="OUT",
        help="A .csv, .tsv, .jsonl, .json or .xlsx file to write.",
    )
    @flags(InputOptions)
    @click.option(
        "--verbatim", is_flag=True, help="Put no apostrophe before cells like =1+1 or -ing."
    )
    @json_flag
    @functools.wraps(command)
    def with_reader(**arguments: Any) -> None:
        options: Any = {name: arguments.pop(name) for name in declared(InputOptions)}
        command(reader=Reader(options), **arguments)

    return with_reader
