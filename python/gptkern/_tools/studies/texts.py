"""The layouts of a stimulus table: which cells, in which order, make up each text."""

import math
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby
from typing import NamedTuple, TypeAlias

from gptkern._base.text import composed
from gptkern._tools.inputs.cells import ERROR_VALUE, fault, text_of
from gptkern._tools.inputs.table import (
    USUAL_TEXT_COLUMNS,
    Row,
    Table,
    cell_text,
    check_count,
    fold,
    listing,
)
from gptkern._tools.inputs.typed_json import Number

MAX_WORDS = 20_000_000


class Region(NamedTuple):
    """One cell of a text: a sentence, a part of one, or a word."""

    rows: Sequence[Row]  # more than one where participants repeat a position
    column: int
    words: list[str]


Stimulus: TypeAlias = list[Region]


@dataclass(frozen=True)
class Design:
    """What the user says that the columns are, by name."""

    columns: Sequence[str]
    groups: Sequence[str]
    order: str | None
    by: Sequence[str]
    separately: bool

    @property
    def names(self) -> list[str]:
        return [*self.columns, *self.groups, *self.by, *filter(None, [self.order])]


@dataclass(frozen=True)
class Sheet:
    """One file's table, and the texts in it in order of first appearance."""

    file: str
    table: Table
    plain: bool  # a text a line, which has no columns to carry into the result
    stimuli: Sequence[Stimulus] = ()
    order: int | None = None
    by: Sequence[int] = ()

    def position(self, row: Row) -> float:
        assert self.order is not None
        return _position(self.table, row, self.order)


def assemble(file: str, table: Table, design: Design, *, plain: bool) -> Sheet:
    """Without groups, each row is a text, or with `separately` each of its cells."""
    if not table.columns or not (table.rows or design.columns):
        return Sheet(file, table, plain)
    groups, by = ([table.find(name) for name in names] for names in (design.groups, design.by))
    order = None if design.order is None else table.find(design.order)
    columns = [table.find_texts(name) for name in design.columns] or ([0] if plain else [])
    if not columns:
        columns = [only_text_column(table, groups if order is None else [*groups, order], by)]
    check_words(table, columns)
    places = _group(table, groups, order) if groups else [[[row]] for row in table.rows]
    stimuli = [
        [_region(table, rows, column, order) for rows in text for column in together]
        for text in places
        for together in ([[column] for column in columns] if design.separately else [columns])
    ]
    return Sheet(file, table, plain, stimuli, order, by)


def check_words(table: Table, columns: Sequence[int]) -> None:
    """Counts the words before they are all held."""
    cells = (cell_text(row.cells[column]) for row in table.rows for column in columns)
    for n_words in accumulate(len(cell.split(maxsplit=MAX_WORDS)) for cell in cells):
        check_count(table.source, n_words, MAX_WORDS, "words")


def only_text_column(table: Table, others: Sequence[int], labels: Sequence[int]) -> int:
    """The column to score when the user names none. Where there is room for doubt, they must."""
    texts = {
        column: [row.cells[column] for row in table.rows if _is_text(row.cells[column])]
        for column in range(len(table.columns))
        if column not in others and column not in labels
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
            "be; give --no-header, use --format text for a text a line, or, if that is the "
            "header, name it with --column"
        )
    return found[0]


def _is_text(cell: object) -> bool:
    if not isinstance(cell, str) or isinstance(cell, Number):
        return False
    return any(map(str.isalpha, cell)) and cell.strip() != "NA" and math.isnan(_number(cell))


def _number(text: str) -> float:
    """NaN for what is none. To `float`, an id such as 1_10 would be 110, and come after 2_1."""
    try:
        return math.nan if "_" in text else float(text)
    except ValueError:
        return math.nan


def label_of(row: Row, columns: Sequence[int]) -> tuple[str, ...]:
    """What the rows of one group or condition have in common."""
    return tuple(composed(cell_text(row.cells[column])).strip() for column in columns)


def words_of(table: Table, row: Row, column: int) -> list[str]:
    if ERROR_VALUE.fullmatch(text := text_of(table, row, column)):
        problem = f"a spreadsheet's error value, {text}; format the cell as text, and retype it"
        raise fault(table, row, column, problem)
    return text.split()


def _region(table: Table, rows: Sequence[Row], column: int, order: int | None) -> Region:
    first, *repeats = rows
    words = words_of(table, first, column)
    for row in repeats:
        if (other := words_of(table, row, column)) != words:
            assert order is not None
            one, another = (reprlib.repr(" ".join(some)) for some in (words, other))
            problem = (
                f"{cell_text(row.cells[order]).strip()}, as in row {first.number} of the same "
                f"group, which has {one} and not {another}; correct the word, or add a --group "
                "that tells the texts apart, such as the condition"
            )
            raise fault(table, row, order, problem)
    return Region(rows, column, words)


def _group(table: Table, groups: Sequence[int], order: int | None) -> list[list[list[Row]]]:
    """For each text, for each of its positions, the rows that are there."""
    members: dict[tuple[str, ...], list[Row]] = {}
    previous = None
    for row in table.rows:
        key = label_of(row, groups)
        if "" in key:
            raise fault(table, row, groups[key.index("")], "empty, but every row needs its group")
        if order is None and key != previous and key in members:
            raise ValueError(
                f"{table.source}, row {row.number}: the group {listing(key)} ended at row "
                f"{members[key][-1].number} and comes back here; add a --group that tells the "
                "texts apart, or --order if the rows are shuffled or repeated"
            )
        members.setdefault(key, []).append(row)
        previous = key
    if order is None:
        return [[[row] for row in rows] for rows in members.values()]
    position = partial(_position, table, order=order)
    return [
        [list(alike) for _, alike in groupby(sorted(rows, key=position), position)]
        for rows in members.values()
    ]


def _position(table: Table, row: Row, order: int) -> float:
    text = cell_text(row.cells[order])
    if not math.isfinite(value := _number(text)):
        raise fault(table, row, order, f"{reprlib.repr(text)}, but --order needs a number")
    return value
