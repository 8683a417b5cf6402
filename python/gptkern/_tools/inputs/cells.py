"""A cell as text, and errors and notes that say where in a table to look."""

import datetime
import re
from collections.abc import Iterable, Iterator

from gptkern._base.text import composed, with_newlines
from gptkern._tools.inputs.table import Formula, Row, Table, cell_text

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
# What a spreadsheet shows where a formula found no value.
ERROR_VALUE = re.compile(r"#(n/a|name\?|(div/0|null|num|ref|value|spill|calc|error)!)", re.I)


def text_of(table: Table, row: Row, column: int) -> str:
    """Without white space at its ends, which a spreadsheet does not show."""
    return composed(_checked_text(table, row, column)).strip()


def written_text(table: Table, row: Row, column: int) -> str:
    """What a text file with the cell's content would give: all of it, each line end a newline."""
    return with_newlines(_checked_text(table, row, column))


def _checked_text(table: Table, row: Row, column: int) -> str:
    cell = row.cells[column]
    if isinstance(cell, list | dict):
        raise fault(table, row, column, "a JSON list or object, not text")
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        raise fault(table, row, column, f"a date or time ({cell}); format it as text and retype it")
    if isinstance(cell, Formula):
        problem = "a formula without a result; save the workbook from a spreadsheet, or use CSV"
        raise fault(table, row, column, problem)
    text = cell_text(cell)
    if half := _HALF_CHARACTER.search(text):
        problem = f"text with {half[0]!a}, half of a character such as an emoji; remove that"
        raise fault(table, row, column, problem)
    return text


def fault(table: Table, row: Row, column: int, problem: str) -> ValueError:
    return ValueError(f"{table.source}, row {row.number}: {table.columns[column]!r} is {problem}")


def about(rows: Iterable[int], finding: str, advice: str = "") -> Iterator[str]:
    """A note that counts the rows and names the first, if there are any."""
    if found := set(rows):
        count = f"{len(found):,} row" + "s" * (len(found) > 1)
        yield f"{count} {finding}, the first being row {min(found)}" + (advice and f"; {advice}")
