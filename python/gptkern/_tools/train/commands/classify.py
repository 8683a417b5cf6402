"""gptkern classify"""

from pathlib import Path

import click

from gptkern._base.files import check_destinations
from gptkern._tools.cli.model_flags import ModelSource, model_flags
from gptkern._tools.cli.output import counted, print_facts, print_json, print_note, progress
from gptkern._tools.cli.table_flags import Writer, table_flags
from gptkern._tools.inputs.documents import text_column, without_repeated_headers
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.inputs.table import carried_names, fold
from gptkern._tools.train import classification
from gptkern._tools.train.classification import Prediction
from gptkern._tools.train.encoding import classifier_encoding


@click.command("classify")
@click.argument("file")
@click.option(
    "--column", metavar="NAME", show_default="as in training", help="The column of texts."
)
@click.option("--label", metavar="NAME", help="A column of right answers, for the accuracy.")
@table_flags
@model_flags
def command(
    file: str,
    column: str | None,
    label: str | None,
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
    summary_as_json = as_json and label is not None
    make_writer = Writer if label is None else Writer.beside_summary
    writer = make_writer(output, verbatim=verbatim, as_json=as_json)
    check_destinations([writer.path], [Path(file)])
    table = reader.read(file, [name for name in (column, label) if name is not None])
    table = table if label is None else without_repeated_headers(table)
    answers_column = None if label is None else table.find(label)
    if column is not None:  # a mistake costs no loading
        text_column(table, column, answers_column)
    columns = [*carried_names(table.columns, Prediction._fields), *Prediction._fields]
    writer.check_fits(columns, (row.cells for row in table.rows))

    model = source.load()
    labels = classification.labels_of(model)
    _, trained_on = classifier_encoding(model)
    if column is None and trained_on and fold(trained_on) in map(fold, table.columns):
        column = trained_on
    texts_column = text_column(table, column, answers_column)
    with_text = classification.rows_with_text(table, texts_column)
    answers = {}
    if answers_column is not None:
        answers = classification.answers_in(table, answers_column, labels)
    with progress("Classifying", len(with_text)) as advance:
        predictions = classification.predict(model, table, with_text, texts_column, advance)

    if output or not summary_as_json:
        rows = ([*row.cells, *predictions.get(row.number, (None, None))] for row in table.rows)
        writer.write("classify", columns, rows)
    if label is not None:
        _report(classification.accuracy(predictions, answers), as_json, bool(writer.path))


def _report(found: classification.ClassAccuracy, as_json: bool, output_is_free: bool) -> None:
    share = "none" if found.accuracy is None else f"{found.accuracy:.2%}"
    if as_json:
        print_json(found._asdict())
    elif output_is_free:
        print_facts({"rows": f"{found.n_rows:,}", "accuracy": share})
    else:
        print_note(f"accuracy {share} on {counted(found.n_rows, 'row')}")
