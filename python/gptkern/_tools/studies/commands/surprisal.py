"""gptkern surprisal"""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import click
from typing_extensions import Unpack

from gptkern._base.files import check_destinations
from gptkern._inference.options import WordScoring
from gptkern._tools.cli.arguments import PATH, files_argument
from gptkern._tools.cli.flags import flags
from gptkern._tools.cli.model_flags import ModelSource, model_flags
from gptkern._tools.cli.output import counted, print_note
from gptkern._tools.cli.plot_file import plot_flag
from gptkern._tools.cli.table_flags import Writer, table_flags
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.studies import conditions
from gptkern._tools.studies import methods as describe
from gptkern._tools.studies.dropped_trials import dropped_trial_notes
from gptkern._tools.studies.joining import JOINS, spell
from gptkern._tools.studies.merged_texts import merged_text_notes
from gptkern._tools.studies.notes import text_notes
from gptkern._tools.studies.pictures import Pictures
from gptkern._tools.studies.results import WordTable
from gptkern._tools.studies.scoring import score_each
from gptkern._tools.studies.texts import Design, Sheet, assemble


@click.command("surprisal")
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
@flags(WordScoring)
@table_flags
@click.option(
    "--by",
    metavar="NAME",
    multiple=True,
    help="A column of conditions, for labels and for --plot's means. May be repeated.",
)
@click.option("--shade", is_flag=True, help="Print the texts shaded by surprisal, not the table.")
@click.option("--html", type=PATH, metavar="PAGE", help="Write the shaded texts as a web page.")
@plot_flag("Plot the first texts, or with --by the means.")
@describe.methods_flag
@model_flags
def command(
    files: list[str],
    columns: tuple[str, ...],
    separately: bool,
    groups: tuple[str, ...],
    order: str | None,
    join: str | None,
    per: str,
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
    **options: Unpack[WordScoring],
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
    options["corrected"] = join != "none"
    writer = Writer(output, verbatim=verbatim, as_json=as_json)
    destinations = [path for path in (writer.path, html, plot) if path]
    if len(set(map(os.path.abspath, destinations))) < len(destinations):
        raise click.UsageError("--output, --html and --plot each need a file of their own")
    check_destinations(destinations, map(Path, files))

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
    model.word_surprisal([], **options)  # refuses a wrong window, even without a text
    scores = score_each(model, texts, lambda batch: model.word_surprisal(batch, **options))
    # A tokenizer that does not mark where words begin allows no correction.
    options["corrected"] &= any(math.isfinite(word.surprisal) for some in scores for word in some)
    if methods:
        print_note(describe.surprisal(model, source, options, join))

    pictures = Pictures(sheets, design, texts, scores, describe.short_name(model))
    if writer.path:
        writer.write("surprisal", result.columns, result.rows(scores))
    if html:
        description = describe.surprisal(model, source, options, join, describe.shareable)
        pictures.write_page(html, description)
    if plot:
        pictures.write_plot(plot, per_region=per == "region")
    # Last, so that the files are written even if the reader of a pipe leaves early.
    if shade:
        pictures.print_shaded()
    elif not writer.path:
        writer.write("surprisal", result.columns, result.rows(scores))


def _read(reader: Reader, file: str, design: Design) -> Sheet:
    table = reader.read(file, design.names)
    if table.columns and len(set(map(table.find, design.columns))) < len(design.columns):
        raise click.UsageError("--column names the same column twice")
    return assemble(file, table, design, plain=reader.form_of(file, design.names) == "text")


def _report(sheets: Sequence[Sheet], design: Design, join: str | None) -> None:
    def tell(sheet: Sheet, message: str) -> None:
        print_note(f"{sheet.table.source}: {message}" if len(sheets) > 1 else message)

    for sheet in sheets:
        if sheet.stimuli and len(sheet.table.columns) > 1 and not design.columns:
            tell(sheet, f"scoring the column {sheet.table.columns[sheet.stimuli[0][0].column]!r}")
    texts = counted(sum(len(sheet.stimuli) for sheet in sheets), "text")
    rows = counted(sum(len(sheet.table.rows) for sheet in sheets), "row")
    print_note(f"{texts} from {rows}" + (f" of {len(sheets):,} files" if len(sheets) > 1 else ""))
    for sheet in sheets:
        merged = merged_text_notes(sheet) if design.groups else []
        for message in (*text_notes(sheet, design, join), *merged):
            tell(sheet, message)
    for message in dropped_trial_notes(sheets if design.groups else []):
        print_note(message)
