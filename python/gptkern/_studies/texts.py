"""The layouts of a stimulus table: which cells, in which order, make up each text."""

import datetime
import math
import reprlib
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

from gptkern._tables.table import (
    USUAL_TEXT_COLUMNS,
    Row,
    Table,
    cell_text,
    check_count,
    composed,
    fold,
    listing,
)
from gptkern._tables.typed_json import Number

MAX_WORDS = 20_000_000


class Region(NamedTuple):
    """One cell of a text: a sentence, a part of one, or a word."""

    row: Row
    column: int
    words: list[str]


Stimulus: TypeAlias = list[Region]


def text_of(stimulus: Stimulus) -> str:
    return " ".join(word for region in stimulus for word in region.words)


def assemble(
    table: Table, columns: Sequence[int], groups: Sequence[int] = (), order: int | None = None
) -> list[Stimulus]:
    """The table's texts, in order of first appearance. Without groups, each row is one."""
    cells = (cell_text(row.cells[column]) for row in table.rows for column in columns)
    for n_words in accumulate(len(cell.split(maxsplit=MAX_WORDS)) for cell in cells):
        check_count(table.source, n_words, MAX_WORDS, "words")  # before they are all held
    row_sets = _group(table, groups, order) if groups else [[row] for row in table.rows]
    return [
        [Region(row, column, _words(table, row, column)) for row in rows for column in columns]
        for rows in row_sets
    ]


def only_text_column(table: Table, others: Sequence[int]) -> int:
    """The column to score when the user names none. Where there is room for doubt, they must."""
    texts = {
        column: [row.cells[column] for row in table.rows if _is_text(row.cells[column])]
        for column in range(len(table.columns))
        if column not in others
    }
    found = [column for column, cells in texts.items() if cells]
    phrases = [c for c in found if any(len(str(cell).split()) > 1 for cell in texts[c])]
    if len(phrases) == 1 and not others and fold(table.columns[phrases[0]]) in USUAL_TEXT_COLUMNS:
        found = phrases  # the rest are labels, such as a condition
    if len(found) > 1:
        names = listing([table.columns[column] for column in found])
        raise ValueError(
            f"{table.source} has several text columns ({names}); name one with --column"
        )
    if not found:
        raise ValueError(
            f"{table.source} has no text in its columns ({listing(table.columns)}); "
            "name one with --column"
        )
    name = table.columns[found[0]]
    if len(name.split()) > 2 or (" " in name and name[-1] in ".?!"):
        raise ValueError(
            f"{table.source} begins with a sentence ({reprlib.repr(name)}) where a header should "
            "be; add a row of column names, use --format text for a text a line, or, if that is "
            "the header, name it with --column"
        )
    return found[0]


def _is_text(cell: object) -> bool:
    if not isinstance(cell, str) or isinstance(cell, Number):
        return False
    return any(map(str.isalpha, cell)) and cell.strip() != "NA" and math.isnan(_number(cell))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _composed(cell: object) -> str:
    return composed(cell_text(cell))


def _words(table: Table, row: Row, column: int) -> list[str]:
    cell = row.cells[column]
    if isinstance(cell, list | dict):
        raise _fault(table, row, column, "a JSON list or object, not text")
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        raise _fault(
            table, row, column, f"a date or time ({cell}); format it as text and retype it"
        )
    return _composed(cell).split()


def _group(table: Table, groups: Sequence[int], order: int | None) -> list[list[Row]]:
    members: dict[tuple[str, ...], list[Row]] = {}
    previous = None
    for row in table.rows:
        key = tuple(_composed(row.cells[column]).strip() for column in groups)
        if "" in key:
            raise _fault(table, row, groups[key.index("")], "empty, but every row needs its group")
        if order is None and key != previous and key in members:
            raise ValueError(
                f"{table.source}, row {row.number}: the group {listing(key)} ended at row "
                f"{members[key][-1].number} and comes back here; add a --group that tells the "
                "texts apart, or --order if the rows are shuffled"
            )
        members.setdefault(key, []).append(row)
        previous = key
    if order is None:
        return list(members.values())
    return [_in_order(table, rows, order) for rows in members.values()]


def _in_order(table: Table, rows: list[Row], order: int) -> list[Row]:
    def position(row: Row) -> float:
        text = cell_text(row.cells[order])
        if not math.isfinite(value := _number(text)):
            raise _fault(table, row, order, f"{reprlib.repr(text)}, but --order needs a number")
        return value

    ordered = sorted(rows, key=position)
    for earlier, row in pairwise(ordered):
        if position(earlier) == position(row):
            problem = (
                f"{cell_text(row.cells[order]).strip()}, as in row {earlier.number} of the same "
                "group; add a --group that tells the texts apart, such as the participant"
            )
            raise _fault(table, row, order, problem)
    return ordered


def _fault(table: Table, row: Row, column: int, problem: str) -> ValueError:
    return ValueError(f"{table.source}, row {row.number}: {table.columns[column]!r} is {problem}")
