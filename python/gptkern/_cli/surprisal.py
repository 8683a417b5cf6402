"""gptkern surprisal"""

import sys
from collections.abc import Iterator, Sequence
from itertools import chain, starmap
from pathlib import Path

import click

from gptkern import _tables
from gptkern._base.files import atomic, check_destination
from gptkern._base.printable import printable
from gptkern._cli.options import PATH, ModelSource, encoding_option, json_option, model_options
from gptkern._cli.output import counted, note, progress, write
from gptkern._runtime.loaded import parts
from gptkern._scoring.words import Word, word_surprisal
from gptkern._studies.cautions import cautions
from gptkern._studies.results import ResultLayout
from gptkern._studies.texts import Stimulus, assemble, only_text_column, text_of
from gptkern._tables.table import Table


@click.command()
@click.argument("file")
@click.option(
    "--column",
    "columns",
    metavar="NAME",
    multiple=True,
    help="The column to score. Repeat it for a sentence split over region columns.",
)
@click.option(
    "--group",
    "groups",
    metavar="NAME",
    multiple=True,
    help="Join the rows that agree in this column into one text. May be repeated.",
)
@click.option("--order", metavar="NAME", help="A column of numbers that orders a group's rows.")
@click.option(
    "--per",
    type=click.Choice(["word", "region"]),
    default="word",
    help="A result row for each word, or the sum for each cell.",
)
@click.option(
    "-o", "--output", type=PATH, metavar="OUT", help="A .csv, .tsv, .jsonl or .xlsx file to write."
)
@click.option(
    "--format",
    "form",
    type=click.Choice(_tables.INPUT_FORMATS),
    show_default="from its name",
    help="The format of FILE.",
)
@encoding_option
@click.option("--sheet", metavar="NAME", help="The sheet of a workbook to read.")
@click.option("--verbatim", is_flag=True, help="Put no apostrophe before cells like =1+1 or -ing.")
@click.option("--shade", is_flag=True, help="Print the texts shaded by surprisal, not the table.")
@click.option("--html", type=PATH, metavar="PAGE", help="Write the shaded texts as a web page.")
@click.option("--plot", type=PATH, metavar="IMAGE", help="Plot the first texts, word by word.")
@json_option
@model_options
def surprisal(
    file: str,
    columns: tuple[str, ...],
    groups: tuple[str, ...],
    order: str | None,
    per: str,
    output: Path | None,
    form: str | None,
    encoding: str | None,
    sheet: str | None,
    verbatim: bool,
    shade: bool,
    html: Path | None,
    plot: Path | None,
    as_json: bool,
    source: ModelSource,
) -> None:
    """Give each word's surprisal, for a table or a text a line. "-" is standard input."""
    if order is not None and not groups:
        raise click.UsageError("--order sorts the rows of a group, so it needs --group")
    output = None if str(output) == "-" else output
    output_form = _tables.format_of(str(output or ""), "json" if as_json else "csv")
    if as_json and output_form not in ("json", "jsonl"):
        raise click.UsageError(f"--json does not fit the name {output}")
    destinations = [path for path in (output, html, plot) if path]
    if len({path.resolve() for path in destinations}) < len(destinations):
        raise click.UsageError("--output, --html and --plot each need a file of their own")
    for path in destinations:
        check_destination(path, [Path(file)])
    if plot:
        from gptkern._cli import plot_file
        from gptkern._studies.plot import by_word

        plot_file.check_name(plot)

    wanted = [*columns, *groups, *([] if order is None else [order])]
    form = form or _tables.format_of(file, "tsv" if wanted else "text")
    table = _tables.read(file, form, wanted, encoding=encoding, sheet=sheet)
    if form == "text":
        columns = columns or tuple(table.columns)  # even if every line is a number
    stimuli = _find_texts(table, columns, groups, order)
    layout = ResultLayout(
        [] if form == "text" else table.columns, per == "region", len(columns) > 1
    )
    if output or not shade:
        layout.check_size(stimuli)
    if output_form == "xlsx":
        from gptkern._tables import workbook

        workbook.check_fits(layout.columns, layout.unscored_rows(stimuli))
    _report(table, stimuli, order)

    model, texts = source.load(), list(map(text_of, stimuli))
    with progress("Scoring", sum(map(len, texts))) as advance:
        scores = word_surprisal(*parts(model), texts, advance)

    rows = layout.rows(stimuli, scores)
    if output:
        with atomic(output) as stream:
            _tables.write(
                stream, output_form, layout.columns, rows, verbatim=verbatim, title="surprisal"
            )
    if html:
        _write_page(html, table.source, scores)
    if plot:
        plot_file.save(by_word(scores), plot)
    # Last, so that the files are written even if the reader of a pipe leaves early.
    if shade:
        _print_shaded(scores)
    elif not output and sys.stdout.isatty():
        for line in _tables.lines(output_form, layout.columns, rows, verbatim=verbatim):
            write(printable(line, keep="\n"))
    elif not output:
        _tables.write(sys.stdout.buffer, output_form, layout.columns, rows, verbatim=verbatim)


def _find_texts(
    table: Table, columns: Sequence[str], groups: Sequence[str], order: str | None
) -> list[Stimulus]:
    if not table.columns or not (table.rows or columns):
        return []
    keys = [table.find(name) for name in groups]
    position = None if order is None else table.find(order)
    chosen = [table.find(name) for name in columns]
    if len(set(chosen)) < len(chosen):
        raise click.UsageError("--column names the same column twice")
    if not chosen:
        chosen = [only_text_column(table, keys if position is None else [*keys, position])]
        if len(table.columns) > 1:
            table.notes.append(f"scoring the column {table.columns[chosen[0]]!r}")
    return assemble(table, chosen, keys, position)


def _report(table: Table, stimuli: Sequence[Stimulus], order: str | None) -> None:
    position = table.find(order) if stimuli and order is not None else None
    count = f"{counted(len(stimuli), 'text')} from {counted(len(table.rows), 'row')}"
    for message in (*table.notes, count, *cautions(table, stimuli, position)):
        note(message)


def _shaded(scores: Sequence[Sequence[Word]]) -> Iterator[tuple[list[str], list[float]]]:
    for words in scores:
        yield [f"{word.word} " for word in words], [word.surprisal for word in words]


def _write_page(path: Path, name: str, scores: Sequence[Sequence[Word]]) -> None:
    from gptkern._scoring.shading import html_page

    with atomic(path) as stream:
        lines = html_page(f"Word surprisal: {Path(name).name}", _shaded(scores))
        stream.writelines(line.encode() for line in lines)


def _print_shaded(scores: Sequence[Sequence[Word]]) -> None:
    from rich.console import Console

    from gptkern._scoring.shading import terminal_key, terminal_text

    console = Console(force_terminal=True)  # the shades are the result, in a pipe too
    for text in chain(starmap(terminal_text, _shaded(scores)), ["", terminal_key()]):
        with console.capture() as shaded:  # rich itself would meet a closed pipe with status 1
            console.print(text)
        write(shaded.get())
