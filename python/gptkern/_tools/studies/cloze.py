"""A cloze table: a context a row, and perhaps the word to ask about."""

import math
import re
from collections.abc import Iterator

from gptkern._tools.inputs.cells import about
from gptkern._tools.inputs.table import Table
from gptkern._tools.studies.notes import BLANK, cell_notes
from gptkern._tools.studies.results import bits_cell
from gptkern._tools.studies.texts import words_of

_OTHER_BLANK = re.compile(r"(\.\.\.|\u2026|\s_)[.?!]?\Z")


def read_contexts(table: Table, column: int) -> list[str]:
    """What stands before the blank, or the whole cell if it has none."""
    return [BLANK.split(text, 1)[0].rstrip() for text in read_texts(table, column)]


def read_texts(table: Table, column: int) -> list[str]:
    return [" ".join(words_of(table, row, column)) for row in table.rows]


def cloze_notes(table: Table, context: int, target: int | None) -> Iterator[str]:
    columns = [context] if target is None else [context, target]
    yield from cell_notes(table, [(row, column) for row in table.rows for column in columns])
    numbers = [row.number for row in table.rows]
    split = dict(zip(numbers, map(BLANK.split, read_texts(table, context)), strict=True))
    yield from about(
        (number for number, parts in split.items() if parts == [""]),
        "without a context, taken as the start of a text",
    )
    yield from about(
        (number for number, (before, *after) in split.items() if after and before[-1:].strip()),
        "with no space before the blank, although the word is scored after one",
    )
    yield from about(
        (number for number, (_, *after) in split.items() if any(map(str.isalnum, "".join(after)))),
        "with words after the blank, which the model does not see",
    )
    unmarked = {number: text for number, (text, *after) in split.items() if not after}
    yield from about(
        (number for number, text in unmarked.items() if _OTHER_BLANK.search(text)),
        "with a context that ends in dots or one underscore, which the model reads as text",
        "a blank is two or more underscores",
    )
    if any(len(parts) > 1 for parts in split.values()):
        yield from about(
            (number for number, text in unmarked.items() if text),
            "without the blank that others have, so that the whole cell is the context",
        )
    if target is not None:
        words = dict(zip(numbers, read_texts(table, target), strict=True))
        yield from about((number for number, word in words.items() if not word), "without a target")
        yield from about(
            (number for number, word in words.items() if word.endswith(tuple('.,;:!?"'))),
            "with a target that ends in punctuation, which is scored as part of it",
        )
        yield from about(
            (
                number
                for number, text in unmarked.items()
                if words[number] and f" {text}".rstrip('.?!"').endswith(f" {words[number]}")
            ),
            "with a context that already ends in its target, which is scored as coming again",
            "put a blank, __, in its place",
        )


def probability_cell(probability: float) -> float | None:
    return float(f"{probability:.6g}") if math.isfinite(probability) else None


def target_cells(logprob: float) -> list[object]:
    """The probability and the bits. A row without a target has NaN, and gets empty cells."""
    return [probability_cell(math.exp(logprob)), bits_cell(-logprob / math.log(2))]
