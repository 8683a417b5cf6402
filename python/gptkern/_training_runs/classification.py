"""Applies a classifier to a table, and reads the table as training did."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gptkern import ops
from gptkern._base.errors import CheckpointError
from gptkern._generation.prediction import last_logits
from gptkern._runtime import loaded
from gptkern._scoring.batches import BATCH_TOKENS, by_size
from gptkern._tables.cells import text_of
from gptkern._tables.table import Table, fold, listing
from gptkern._training_runs import record
from gptkern._training_runs.encoding import Encoder
from gptkern._training_runs.inputs import Entry, Input, note_rows
from gptkern.model import GPT2


class Prediction(NamedTuple):
    predicted: str
    probability: float


class Accuracy(NamedTuple):
    n_rows: int
    accuracy: float | None  # None without rows


def record_in(*sources: str | None) -> record.Record | None:
    """Of the run that made a classifier or its adapter, if that is still in that run's folder."""
    folders = (Path(source) for source in sources if source and Path(source).is_dir())
    for folder in folders:
        with suppress(ValueError, CheckpointError):  # another program's file of that name
            if (found := record.load(folder)) and found.labels:
                return found
    return None


def labels_of(model: GPT2) -> list[str]:
    config = model.config
    if (config.n_classes or 0) < 2:
        raise ValueError(
            f"{loaded.origin(model).source} is not a classifier; give --model a folder from "
            "`gptkern train --label`"
        )
    if config.classify_padded:
        raise ValueError(
            "this class head was trained on texts padded to one length, so it needs "
            "model.classify(texts, pad_to=...) in Python"
        )
    return loaded.labels(model) or [str(number) for number in range(config.n_classes or 0)]


def texts_in(table: Table, column: int) -> Input:
    entries = [Entry(row.number, text_of(table, row, column)) for row in table.rows]
    empty = (entry.row or 0 for entry in entries if not entry.text)
    note_rows(table.source, empty, "with an empty text, and so no prediction")
    return Input(table.source, [entry for entry in entries if entry.text])


def answers_in(table: Table, column: int, labels: Sequence[str]) -> dict[int, str]:
    """The folded label of each row that has one."""
    cells = ((row.number, fold(text_of(table, row, column))) for row in table.rows)
    answers = {number: label for number, label in cells if label}
    known = set(map(fold, labels))
    unknown = [number for number, label in answers.items() if label not in known]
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
    model: GPT2, file: Input, run: record.Record | None, advance: Callable[[int], None]
) -> dict[int | None, Prediction]:
    """By row. A text is cut where training cut it, since the head has learnt no later position."""
    network, codec = loaded.parts(model)
    labels, limit = labels_of(model), model.config.context_length
    context = min(run.plan.context, limit) if run else limit
    encoder = Encoder(codec, context, bool(run and run.options.get("allow_special")))
    predictions = []
    for batch in by_size(encoder.texts_to_classify(file), len, BATCH_TOKENS):
        for row in ops.softmax(last_logits(network, batch), threads=network.threads):
            predictions.append(Prediction(labels[row.argmax()], round(float(row.max()), 6)))
        advance(len(batch))
    return {entry.row: found for entry, found in zip(file.entries, predictions, strict=True)}


def accuracy(predictions: dict[int | None, Prediction], answers: dict[int, str]) -> Accuracy:
    right = [
        fold(predictions[row].predicted) == label
        for row, label in answers.items()
        if row in predictions
    ]
    return Accuracy(len(right), sum(right) / len(right) if right else None)
