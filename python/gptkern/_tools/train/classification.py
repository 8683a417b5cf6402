"""Applies a classifier to a table, and reads the table as training did."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from gptkern import GPT2
from gptkern._base.batches import BATCH_CHARACTERS, by_size
from gptkern._base.notes import collecting_notes
from gptkern._tools.inputs.cells import text_of
from gptkern._tools.inputs.documents import note_rows
from gptkern._tools.inputs.table import Row, Table, cell_text, listing
from gptkern._tools.train.confusion import Confusion
from gptkern._tools.train.encoding import classifier_encoding
from gptkern._tools.train.labels import class_key, class_numbers

Probabilities = NDArray[np.float32]  # of each class


def labels_of(model: GPT2) -> list[str]:
    config = model.config
    if (config.n_classes or 0) < 2:
        raise ValueError(
            f"{model.origin.source} is not a classifier; give --model a folder from "
            "`gptkern train --label`"
        )
    if config.classify_padded:
        raise ValueError(
            "this class head was trained on texts padded to one length, so it needs "
            "model.classify(texts, pad_to=...) in Python"
        )
    return model.labels or [str(number) for number in range(config.n_classes or 0)]


def rows_with_text(table: Table, column: int) -> list[Row]:
    empty = {row.number for row in table.rows if not text_of(table, row, column)}
    note_rows(table.source, empty, "with an empty text, and so no prediction")
    return [row for row in table.rows if row.number not in empty]


def answers_in(table: Table, column: int, labels: Sequence[str]) -> dict[int, str]:
    """The label of each row that has one."""
    cells = ((row.number, text_of(table, row, column)) for row in table.rows)
    answers = {number: label for number, label in cells if class_key(label)}
    known = set(map(class_key, labels))
    unknown = [number for number, label in answers.items() if class_key(label) not in known]
    if answers and len(unknown) == len(answers):
        raise ValueError(
            f"no label in {table.source}'s column {table.columns[column]!r} is among the model's, "
            f"{listing(labels)}"
        )
    unlabelled = {row.number for row in table.rows} - answers.keys()
    note_rows(table.source, unlabelled, "with an empty label, left out of the accuracy")
    note_rows(table.source, unknown, "with a label that the model lacks, counted as wrong")
    return answers


def predict(
    model: GPT2, table: Table, rows: Sequence[Row], column: int, advance: Callable[[int], None]
) -> dict[int, Probabilities]:
    """By the row's number."""
    encoder, _ = classifier_encoding(model)
    texts, cut = [cell_text(row.cells[column]) for row in rows], []
    for row, text in zip(rows, texts, strict=True):
        try:
            cut += [row.number] * encoder.encode(text)[1]
        except ValueError as error:
            raise ValueError(f"{table.source}, row {row.number}: {error}") from error
    note_rows(table.source, cut, f"cut short to the model's {encoder.max_tokens:,} tokens")

    predictions: list[Probabilities] = []
    with collecting_notes():  # they have been given above, with their rows
        for batch in by_size(texts, len, BATCH_CHARACTERS):
            predictions.extend(model.classify(batch))
            advance(len(batch))
    return {row.number: found for row, found in zip(rows, predictions, strict=True)}


def classes_among(labels: Sequence[str], answers: dict[int, str]) -> list[str]:
    """The model's, and then those that only the answers have."""
    spellings: dict[str, str] = {}
    for label in chain(labels, dict.fromkeys(answers.values())):
        spellings.setdefault(class_key(label), label)
    return list(spellings.values())


def compare(
    labels: Sequence[str], predictions: dict[int, Probabilities], answers: dict[int, str]
) -> Confusion:
    numbers = class_numbers(classes := classes_among(labels, answers))
    of_model = [numbers[class_key(label)] for label in labels]
    pairs = (
        (numbers[class_key(label)], of_model[predictions[row].argmax()])
        for row, label in answers.items()
        if row in predictions
    )
    return Confusion(classes, pairs)
