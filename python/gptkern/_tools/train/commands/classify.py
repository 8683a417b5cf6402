"""gptkern classify"""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Literal

import click

from gptkern._base.files import check_destinations
from gptkern._base.printable import shortened
from gptkern._tools.cli import plot_file
from gptkern._tools.cli.model_flags import ModelSource, model_flags
from gptkern._tools.cli.output import print_facts, print_json, print_note, print_table, progress
from gptkern._tools.cli.table_flags import Writer, table_flags
from gptkern._tools.inputs.documents import text_column, without_repeated_headers
from gptkern._tools.inputs.fields import with_nested
from gptkern._tools.inputs.folders import files_in
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.inputs.table import carried_names, check_size, fold
from gptkern._tools.train import classification
from gptkern._tools.train.classification import Probabilities
from gptkern._tools.train.confusion import MAX_MATRIX_CLASSES, Confusion, percent
from gptkern._tools.train.encoding import classifier_encoding

_OWN_COLUMNS = ("predicted", "probability")
_MOST_PRINTED = 12  # classes in a matrix, or mistakes in its place


@click.command("classify")
@click.argument("file")
@click.option(
    "--column", metavar="NAME", show_default="as in training", help="The column of texts."
)
@click.option("--label", metavar="NAME", help="A column of right answers, for a report.")
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@plot_file.plot_flag("Plot the confusion matrix, with --label.")
@table_flags
@model_flags
def command(
    file: str,
    column: str | None,
    label: str | None,
    probabilities: bool,
    plot: Path | None,
    output: Path | None,
    reader: Reader,
    verbatim: bool,
    as_json: bool,
    source: ModelSource,
) -> None:
    """Label each row of a table with a trained classifier.

    --model names the classifier, such as a folder from `gptkern train --label`. A FILE of "-" is
    standard input.

    \b
    Example:
      gptkern classify messages.csv --model sorter -o sorted.csv
    """
    if plot and label is None:
        raise click.UsageError("--plot draws the confusion matrix, so it needs --label")
    summary_as_json = as_json and label is not None
    make_writer = Writer if label is None else Writer.beside_summary
    writer = make_writer(output, verbatim=verbatim, as_json=as_json)
    check_destinations([writer.path, plot], map(Path, files_in([file])))
    table = reader.read(file, [name for name in (column, label) if name is not None])
    table = table if label is None else without_repeated_headers(table)
    answers_column = None if label is None else table.find(label)
    if column is not None:  # a mistake costs no loading
        text_column(table, column, answers_column)

    model = source.load()
    labels = classification.labels_of(model)
    _, trained_on = classifier_encoding(model)
    if column is None and trained_on:
        table = with_nested(table, [trained_on])
        column = trained_on if fold(trained_on) in map(fold, table.columns) else None
    own = [*_OWN_COLUMNS, *(f"probability_{name}" for name in labels if probabilities)]
    columns = [*carried_names(table.columns, set(map(fold, own))), *carried_names(own, ())]
    check_size("the result", len(table.rows), len(own))
    writer.check_fits(columns, (row.cells for row in table.rows))
    texts_column = text_column(table, column, answers_column)
    with_text = classification.rows_with_text(table, texts_column)
    answers = {}
    if answers_column is not None:
        answers = classification.answers_in(table, answers_column, labels)
    if plot and len(classification.classes_among(labels, answers)) > MAX_MATRIX_CLASSES:
        raise ValueError(f"--plot cannot show more than {MAX_MATRIX_CLASSES:,} classes")
    with progress("Classifying", len(with_text)) as advance:
        predictions = classification.predict(model, table, with_text, texts_column, advance)

    confusion = classification.compare(labels, predictions, answers)
    if plot:
        from gptkern._tools.train.confusion_plot import draw

        plot_file.save(draw(confusion), plot)
    if output or not summary_as_json:
        rows = (
            [*row.cells, *_cells(labels, predictions.get(row.number), len(own))]
            for row in table.rows
        )
        writer.write("classify", columns, rows)
    if summary_as_json:
        _print_json(confusion)
    elif label is not None:
        with redirect_stdout(sys.stdout if writer.path else sys.stderr):
            _print_report(confusion)
    accuracy, majority = confusion.accuracy, confusion.majority
    if accuracy is not None and majority is not None and accuracy <= majority < 1:
        print_note("always guessing the commonest class would be right at least as often")


def _cells(labels: Sequence[str], found: Probabilities | None, count: int) -> list[object]:
    if found is None:
        return [None] * count
    shown = [found.max(), *found[: count - len(_OWN_COLUMNS)]]
    return [labels[int(found.argmax())], *(round(float(value), 6) for value in shown)]


def _print_json(confusion: Confusion) -> None:
    print_json(
        {
            "n_rows": confusion.n_rows,
            "accuracy": confusion.accuracy,
            "majority": confusion.majority,
            "classes": [one._asdict() for one in confusion.classes()],
            "confusion": confusion.matrix(),
        }
    )


def _print_report(confusion: Confusion) -> None:
    print_facts(
        {
            "rows": f"{confusion.n_rows:,}",
            "accuracy": percent(confusion.accuracy),
            "majority": f"{percent(confusion.majority)} (always guessing the commonest class)",
        }
    )
    _print_table(
        ["class", "rows", "precision", "recall", "F1"],
        [[label, f"{n:,}", *map(percent, shares)] for label, n, *shares in confusion.classes()],
    )
    names = [shortened(label, 24) for label in confusion.labels]
    if len(names) <= _MOST_PRINTED:
        rows = zip(names, confusion.matrix() or [], strict=True)
        _print_table(
            ["right \\ predicted", *names],
            [[name, *(f"{count:,}" for count in row)] for name, row in rows],
        )
    else:
        counts = confusion.counts.most_common()
        wrong = [[f"{names[a]} as {names[b]}", f"{count:,}"] for (a, b), count in counts if a != b]
        _print_table(["commonest mistakes", "rows"], wrong[:_MOST_PRINTED])


def _print_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    sides: dict[str, Literal["left", "right"]] = dict.fromkeys(carried_names(columns, ()), "right")
    print()
    print_table(sides | {columns[0]: "left"}, rows)
