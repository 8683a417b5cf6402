"""A table in memory, and finding one in a grid of cells."""

import reprlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gptkern._base.text import composed
from gptkern._tools.inputs import typed_json

MAX_ROWS = 10_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 200_000_000
# How many rows that are not blank may hold the header, and are read to choose a separator.
HEAD_ROWS = 100
USUAL_TEXT_COLUMNS = frozenset({"sentence", "sentences", "text", "stimulus", "stimuli"})


class Formula(str):
    """A workbook's formula that no spreadsheet has computed, so that its result is unknown."""


class Row(NamedTuple):
    number: int  # as the user's spreadsheet or editor shows it
    cells: list[object]


@dataclass(frozen=True)
class Table:
    source: str
    columns: list[str]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)  # choices made in reading, for the user
    header: bool | None = None  # whether its first row gave the names; None if its format has them

    @property
    def advice(self) -> str:
        """To end an error about a column that it lacks."""
        return "; if its first row is data, give --no-header" if self.header else ""

    def find(self, name: str) -> int:
        """The index of the column that a user means by `name`."""
        matches = [i for i, column in enumerate(self.columns) if fold(column) == fold(name)]
        if len(matches) > 1:
            matches = [i for i in matches if self.columns[i] == name.strip()] or matches
        if len(matches) > 1:
            raise ValueError(f"{self.source} has {len(matches)} columns named {name!r}; rename one")
        if not matches:
            has = f"its columns are {listing(self.columns)}" if self.columns else "it is empty"
            raise ValueError(f"{self.source} has no column {name!r}; {has}{self.advice}")
        return matches[0]

    def find_texts(self, name: str) -> int:
        """Likewise. Without a header, a first row's label such as 3 passes for a column's name."""
        column = self.find(name)
        if self.header and self.rows and name.strip().isdecimal():
            cells = (cell_text(row.cells[column]) for row in self.rows)
            if not any(character.isalpha() for cell in cells for character in cell):
                raise ValueError(f"{self.source} has no texts under its cell {name!r}{self.advice}")
        return column


def fold(name: str) -> str:
    """What two column names share when they match."""
    return composed(name).strip().casefold()


def carried_names(columns: Sequence[str], own: Collection[str]) -> list[str]:
    """The input's column names, changed where they repeat or clash with the result's `own`."""
    taken = {*own, *map(fold, columns)}
    names: dict[str, None] = {}
    attempts: Counter[str] = Counter()
    for original in columns:
        name = original
        if fold(name) in own or name in names:
            while fold(name) in taken:
                attempt = attempts[fold(original)] = attempts[fold(original)] + 1
                name = f"input_{original}" + (f"_{attempt}" if attempt > 1 else "")
            taken.add(fold(name))
        names[name] = None
    return list(names)


def listing(names: Sequence[str]) -> str:
    return ", ".join(map(reprlib.repr, names[:30])) + (", ..." if len(names) > 30 else "")


def cell_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if cell is None:
        return ""
    if isinstance(cell, (bool, list, dict)):
        return typed_json.dumps(cell)
    return str(cell)


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def check_size(source: str, n_rows: int, n_columns: int) -> None:
    check_count(source, n_rows, MAX_ROWS, "rows")
    check_count(source, n_columns, MAX_COLUMNS, "columns")
    check_count(source, n_rows * n_columns, MAX_CELLS, "cells")


def check_count(source: str, count: int, limit: int, things: str) -> None:
    if count > limit:
        raise ValueError(f"{source} has more than {limit:,} {things}; split it")


def filled_rows(grid: Iterable[Sequence[object]]) -> Iterable[Row]:
    numbered = enumerate(grid, 1)
    return (Row(n, list(cells)) for n, cells in numbered if not all(map(is_blank, cells)))


def named_header(rows: Sequence[Row], wanted: Sequence[str]) -> int | None:
    """The first row with every wanted name; with none wanted, with a usual name for the text."""
    for index, row in enumerate(rows[:HEAD_ROWS]):
        names = {fold(cell_text(cell)) for cell in row.cells}
        if wanted:
            if names.issuperset(map(fold, wanted)):
                return index
        elif names & USUAL_TEXT_COLUMNS:
            return index
        elif any(cell_text(cell).strip().isdigit() for cell in row.cells):
            break  # the data has begun, and "text" may well be one of its words
    return None


def find_header(rows: Sequence[Row], wanted: Sequence[str]) -> int:
    """The index of the header row, which may have titles and comments above it."""
    head = rows[:HEAD_ROWS]
    # A title fills one cell, so the header is the first row that fills more, if most rows do.
    wide = [i for i, row in enumerate(head) if _filled(row) > 1]
    first_wide = wide[0] if wide and 2 * len(wide) > len(head) - wide[0] else 0
    if first_wide and cell_text(head[first_wide].cells[0]).strip().isdigit():
        first_wide -= 1  # that is data, under a header with a gap such as pandas and R leave
    named = named_header(head, wanted)
    if named is None:
        return first_wide
    if named < first_wide and named_header(head[first_wide : first_wide + 1], wanted) == 0:
        return first_wide  # the title only repeats a column's name
    return named


def _filled(row: Row) -> int:
    return sum(not is_blank(cell) for cell in row.cells)


def _require_titles(source: str, above: Sequence[Row], header: Row) -> None:
    """Under rows as wide as itself, a cell that reads "text" may be data as well as a name."""
    as_wide = [row for row in above if _filled(row) >= _filled(header)]
    if len(as_wide) > (1 if _filled(header) == 1 else 0):
        raise ValueError(
            f"{source}: the header could be row {as_wide[0].number} or row {header.number}; "
            "name the column to score with --column"
        )


def from_grid(source: str, rows: list[Row], wanted: Sequence[str], has_header: bool) -> Table:
    """The table under the header, without the columns that have neither a name nor a value."""
    if not rows:
        return Table(source, [], [])
    start = find_header(rows, wanted) if has_header else 0
    header, body = rows[start], rows[start + has_header :]
    if has_header and not wanted and named_header([header], ()) is not None:
        _require_titles(source, rows[:start], header)
    check_count(source, max(len(row.cells) for row in rows[start:]), MAX_COLUMNS, "columns")
    # No row is padded to the widest, which one stray cell can make thousands of columns wide.
    used = sorted({i for row in rows[start:] for i, c in enumerate(row.cells) if not is_blank(c)})
    check_size(source, len(body), len(used))

    def used_cells(row: Row) -> list[object]:
        return [row.cells[i] if i < len(row.cells) else "" for i in used]

    names = zip(used, used_cells(header), strict=True)
    columns = [cell_text(name).strip() or f"column_{i + 1}" for i, name in names]
    if not has_header:
        columns = [str(i + 1) for i in used]
    notes = [f"the header is row {header.number}; what is above it is left out"] if start else []
    kept = [Row(row.number, used_cells(row)) for row in body]
    return Table(source, columns, kept, notes, has_header)
