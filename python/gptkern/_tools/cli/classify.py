"""gptkern classify"""

from pathlib import Path

import click

from gptkern._base.files import check_destinations
from gptkern._tools.cli.options import ModelSource, json_option, model_options
from gptkern._tools.cli.output import counted, note, print_facts, print_json, progress
from gptkern._tools.cli.table_files import Writer, output_option, reading_options, verbatim_option
from gptkern._tools.inputs.documents import read_table, text_column, without_repeated_headers
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.inputs.table import carried_names, fold
from gptkern._tools.train import classification
from gptkern._tools.train.classification import Prediction


@click.command()
@click.argument("file")
@click.option(
    "--column", metavar="NAME", show_default="as in training", help="The column of texts."
)
@click.option("--label", metavar="NAME", help="A column of right answers, for the accuracy.")
@output_option
@reading_options
@verbatim_option
@json_option
@model_options
def classify(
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
    writer = Writer(output, verbatim=verbatim, as_json=as_json and label is None)
    if output and not writer.path and summary_as_json:
        raise click.UsageError("--json and -o - both want standard output; give -o a file")
    check_destinations([writer.path], [Path(file)])
    table = read_table(file, [name for name in (column, label) if name is not None], reader)
    table = table if label is None else without_repeated_headers(table)
    answers_column = None if label is None else table.find(label)
    if column is not None:  # a mistake costs no loading
        text_column(table, column, answers_column)
    columns = [*carried_names(table.columns, Prediction._fields), *Prediction._fields]
    writer.check_fits(columns, (row.cells for row in table.rows))

    model = source.load()
    labels = classification.labels_of(model)
    trained_on = classification.rule_of(model).column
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


def _report(found: classification.Accuracy, as_json: bool, output_is_free: bool) -> None:
    share = "none" if found.accuracy is None else f"{found.accuracy:.2%}"
    if as_json:
        print_json(found._asdict())
    elif output_is_free:
        print_facts({"rows": f"{found.n_rows:,}", "accuracy": share})
    else:
        note(f"accuracy {share} on {counted(found.n_rows, 'row')}")
