"""gptkern pairs"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import click

from gptkern._base.files import check_destinations
from gptkern._tools.cli.model_flags import ModelSource, model_flags
from gptkern._tools.cli.output import print_facts, print_json, print_note, print_table
from gptkern._tools.cli.table_flags import Writer, table_flags
from gptkern._tools.inputs.documents import without_repeated_headers
from gptkern._tools.inputs.folders import files_in
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.inputs.table import carried_names
from gptkern._tools.studies import methods as describe
from gptkern._tools.studies.pairs import PairAccuracy, accuracy, accuracy_by, pair_notes, read_pairs
from gptkern._tools.studies.results import bits_cell
from gptkern._tools.studies.scoring import sentence_bits

_OWN_COLUMNS = ("bits_good", "bits_bad", "correct")


@click.command("pairs")
@click.argument("file")
@click.option("--good", metavar="NAME", required=True, help="The column of acceptable sentences.")
@click.option("--bad", metavar="NAME", required=True, help="The column of unacceptable ones.")
@click.option(
    "--by",
    metavar="NAME",
    multiple=True,
    help="Also give the accuracy for each value of this column. May be repeated.",
)
@table_flags
@describe.methods_flag
@model_flags
def command(
    file: str,
    good: str,
    bad: str,
    by: tuple[str, ...],
    output: Path | None,
    reader: Reader,
    verbatim: bool,
    methods: bool,
    as_json: bool,
    source: ModelSource,
) -> None:
    """Find how often the model prefers the right sentence.

    FILE is a table of minimal pairs: a good and a bad sentence that differ in one point. A FILE of
    "-" is standard input.

    \b
    Example:
      gptkern pairs pairs.csv --good good --bad bad -o verdicts.csv
    """
    writer = Writer.beside_summary(output, verbatim=verbatim, as_json=as_json)
    check_destinations([writer.path], map(Path, files_in([file])))
    table = without_repeated_headers(reader.read(file, [good, bad, *by]))
    scored = [table.find_texts(good), table.find_texts(bad)]
    conditions = [table.find(name) for name in by]
    if scored[0] == scored[1]:
        raise click.UsageError("--good and --bad name the same column")
    found = read_pairs(table, *scored)
    columns = [*carried_names(table.columns, _OWN_COLUMNS), *_OWN_COLUMNS]
    writer.check_fits(columns, (row.cells for row in table.rows))
    for message in pair_notes(table, scored, found):
        print_note(message)

    model, sentences = source.load(), [sentence for pair in found for sentence in pair]
    bits = dict(zip(sentences, sentence_bits(model, sentences), strict=True))
    verdicts = [bits[pair.good] < bits[pair.bad] for pair in found]
    if methods:
        print_note(describe.pairs(model, source))

    if output:
        rows = (
            [*row.cells, bits_cell(bits[pair.good]), bits_cell(bits[pair.bad]), verdict]
            for row, pair, verdict in zip(table.rows, found, verdicts, strict=True)
        )
        writer.write("pairs", columns, rows)
    if writer.path or not output:
        names = [table.columns[column] for column in conditions]
        shares = accuracy_by(table, conditions, verdicts) if by else {}
        (_print_json if as_json else _print_text)(accuracy(verdicts), names, shares)


def _print_json(
    overall: PairAccuracy, names: Sequence[str], shares: Mapping[tuple[str, ...], PairAccuracy]
) -> None:
    keys = [*carried_names(names, PairAccuracy._fields), *PairAccuracy._fields]
    by = [dict(zip(keys, (*label, *share), strict=True)) for label, share in shares.items()]
    print_json({**overall._asdict(), "by": by})


def _print_text(
    overall: PairAccuracy, names: Sequence[str], shares: Mapping[tuple[str, ...], PairAccuracy]
) -> None:
    def shown(share: PairAccuracy) -> tuple[str, str]:
        return f"{share.n_pairs:,}", "none" if share.accuracy is None else f"{share.accuracy:.1%}"

    own = ("pairs", "accuracy")
    if shares:
        sides: dict[str, Literal["left", "right"]] = dict.fromkeys(
            carried_names(names, own), "left"
        )
        sides |= dict.fromkeys(own, "right")
        print_table(sides, ([*label, *shown(share)] for label, share in shares.items()))
        print()
    print_facts(dict(zip(own, shown(overall), strict=True)))
