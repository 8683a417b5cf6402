"""gptkern surprisal"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from gptkern._base.files import check_destinations
from gptkern._inference.loaded import parts
from gptkern._inference.scoring.conventions import Conventions
from gptkern._inference.scoring.words import spelled_surprisal
from gptkern._tools.cli import slips
from gptkern._tools.cli import surprisal_pictures as pictures
from gptkern._tools.cli.file_arguments import files_argument
from gptkern._tools.cli.options import PATH, ModelSource, json_option, model_options, no_bos_option
from gptkern._tools.cli.output import counted, note, progress
from gptkern._tools.cli.table_files import (
    Writer,
    methods_option,
    output_option,
    reading_options,
    verbatim_option,
)
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.studies import conditions
from gptkern._tools.studies import methods as describe
from gptkern._tools.studies.cautions import text_cautions
from gptkern._tools.studies.joining import JOINS, spell
from gptkern._tools.studies.merging import merging_cautions
from gptkern._tools.studies.results import WordTable
from gptkern._tools.studies.texts import Design, Sheet, assemble
from gptkern._tools.studies.trimming import trimming_cautions


@click.command()
@files_argument("files")
@click.option(
    "--column",
    "columns",
    metavar="NAME",
    multiple=True,
    help="The column to score. Repeat it for a sentence split over region columns.",
)
@click.option("--separately", is_flag=True, help="Score each --column as a text of its own.")
@click.option(
    "--group",
    "groups",
    metavar="NAME",
    multiple=True,
    help="Join the rows that agree in this column into one text. May be repeated.",
)
@click.option(
    "--order",
    metavar="NAME",
    help="A column of numbers that orders a group's rows. Rows with one number share a word.",
)
@click.option(
    "--join",
    type=click.Choice(JOINS),
    show_default="space",
    help="Between cells: a space, none before punctuation and clitics, or none at all.",
)
@click.option(
    "--per",
    type=click.Choice(["word", "region"]),
    default="word",
    help="A result row for each word, or the sum for each cell.",
)
@no_bos_option
@click.option("--leading-space", is_flag=True, help="Put a space before the first word too.")
@click.option(
    "--window", type=int, show_default="the context", help="The most tokens seen at once."
)
@click.option("--stride", type=int, show_default="half a window", help="Tokens between windows.")
@output_option
@reading_options
@verbatim_option
@click.option(
    "--by",
    metavar="NAME",
    multiple=True,
    help="A column of conditions, for labels and for --plot's means. May be repeated.",
)
@click.option("--shade", is_flag=True, help="Print the texts shaded by surprisal, not the table.")
@click.option("--html", type=PATH, metavar="PAGE", help="Write the shaded texts as a web page.")
@click.option(
    "--plot", type=PATH, metavar="IMAGE", help="Plot the first texts, or with --by the means."
)
@methods_option
@json_option
@model_options
def surprisal(
    files: list[str],
    columns: tuple[str, ...],
    separately: bool,
    groups: tuple[str, ...],
    order: str | None,
    join: str | None,
    per: str,
    no_bos: bool,
    leading_space: bool,
    window: int | None,
    stride: int | None,
    output: Path | None,
    reader: Reader,
    verbatim: bool,
    by: tuple[str, ...],
    shade: bool,
    html: Path | None,
    plot: Path | None,
    methods: bool,
    as_json: bool,
    source: ModelSource,
) -> None:
    """Give the surprisal of each word in a table of sentences.

    Surprisal is minus the base-2 logarithm of a probability, in bits. FILES are tables, or have a
    text on each line, and "-" is standard input.

    \b
    Example:
      gptkern surprisal stimuli.csv --column sentence -o results.csv
    """
    if order is not None and not groups:
        raise click.UsageError("--order sorts the rows of a group, so it needs --group")
    if separately and not columns:
        raise click.UsageError("--separately scores each --column alone, so name the columns")
    design = Design(columns, groups, order, by, separately)
    conventions = Conventions(not no_bos, leading_space, stride, window, corrected=join != "none")
    writer = Writer(output, verbatim=verbatim, as_json=as_json)
    destinations = [path for path in (writer.path, html, plot) if path]
    if len(set(map(os.path.abspath, destinations))) < len(destinations):
        raise click.UsageError("--output, --html and --plot each need a file of their own")
    check_destinations(destinations, map(Path, files))
    if plot:
        from gptkern._tools.cli import plot_file

        plot_file.check_name(plot)

    reader = reader.among(files)
    sheets = [_read(reader, file, design) for file in files]
    result = WordTable(
        sheets, per_region=per == "region", name_regions=separately or len(columns) > 1
    )
    if writer.path or not shade:
        result.check_size()
    writer.check_fits(result.columns, result.unscored_rows())
    if plot and by:
        conditions.check_plottable(sheets, design)
    _report(sheets, design, join)

    model, join = source.load(), join or "space"
    texts = [spell(stimulus, join) for sheet in sheets for stimulus in sheet.stimuli]
    slips.note_special_in_stimuli(model, map("".join, texts))
    with progress("Scoring", sum(map(len, texts))) as advance:
        scores = spelled_surprisal(*parts(model), texts, conventions, advance)
    if methods:
        note(describe.surprisal(model, source.tokenizer, conventions, join))

    model_name = describe.short_name(model)
    labels = list(conditions.labels(sheets, design)) if html or plot or shade else []
    if writer.path:
        writer.write("surprisal", result.columns, result.rows(scores))
    if html:
        title = f"Word surprisal from {model_name}: {pictures.name_of(sheets)}"
        description = describe.surprisal(
            model, source.tokenizer, conventions, join, describe.shareable
        )
        pictures.write_page(html, title, description, labels, pictures.shaded(texts, scores))
    if plot:
        pictures.write_plot(
            plot, sheets, design, scores, labels, model_name, per_region=per == "region"
        )
    # Last, so that the files are written even if the reader of a pipe leaves early.
    if shade:
        pictures.print_shaded(labels, pictures.shaded(texts, scores))
    elif not writer.path:
        writer.write("surprisal", result.columns, result.rows(scores))


def _read(reader: Reader, file: str, design: Design) -> Sheet:
    table = reader.read(file, design.names)
    if table.columns and len(set(map(table.find, design.columns))) < len(design.columns):
        raise click.UsageError("--column names the same column twice")
    return assemble(file, table, design, plain=reader.form_of(file, design.names) == "text")


def _report(sheets: Sequence[Sheet], design: Design, join: str | None) -> None:
    def tell(sheet: Sheet, messages: Iterable[str]) -> None:
        for message in messages:
            note(f"{sheet.table.source}: {message}" if len(sheets) > 1 else message)

    for sheet in sheets:
        tell(sheet, sheet.table.notes)
    texts = counted(sum(len(sheet.stimuli) for sheet in sheets), "text")
    rows = counted(sum(len(sheet.table.rows) for sheet in sheets), "row")
    note(f"{texts} from {rows}" + (f" of {len(sheets):,} files" if len(sheets) > 1 else ""))
    for sheet in sheets:
        tell(sheet, text_cautions(sheet, design, join))
        tell(sheet, merging_cautions(sheet) if design.groups else [])
    for message in trimming_cautions(sheets if design.groups else []):
        note(message)
