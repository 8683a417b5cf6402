"""CSV and TSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from gptkern._tools.inputs.cells import about
from gptkern._tools.inputs.table import (
    HEAD_ROWS,
    MAX_CELLS,
    Row,
    Table,
    cell_text,
    check_count,
    filled_rows,
    find_header,
    from_grid,
    is_blank,
    named_header,
)
from gptkern._tools.inputs.text_files import MAX_BYTES, split_lines

_SEPARATORS = ",;\t"
_SPEECH = re.compile('"[^"]*[,;]"')
_INNER_FORMULA = re.compile(r"[,;\t] *[=+@-]")
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?%?", re.ASCII)


def read(
    source: str, text: str, wanted: Sequence[str], separator: str, has_header: bool = True
) -> Table:
    """Reads a table; `separator` is the one that the file's name suggests."""
    check_count(source, max(map(text.count, _SEPARATORS)), MAX_CELLS, "cells")
    csv.field_size_limit(MAX_BYTES)
    separators = dict.fromkeys(separator + _SEPARATORS)
    fits = {one: (_fit if has_header else _bare_fit)(text, one, wanted) for one in separators}
    separator = max(fits, key=fits.__getitem__)
    if not has_header and fits[","] and fits[","] == fits[";"] == fits[separator]:
        raise ValueError(
            f"{source} splits into columns at ',' and at ';' alike; add a row of names, in place "
            "of --no-header, or save it as TSV or xlsx"
        )
    spaced = separator != "\t" and _is_spaced(text, separator, wanted, has_header)
    try:
        if separator == "\t":
            rows, unquoted = _tab_rows(text, has_header)
        else:
            rows, unquoted = list(filled_rows(_parse(text, separator, skip_spaces=spaced))), None
    except csv.Error as error:
        hint = " (for JSON Lines, give --format jsonl)" if text.startswith("{") else ""
        raise ValueError(f"{source}, {error}{hint}") from None
    joined = []
    if rows:
        start = find_header(rows, wanted) if has_header else 0
        top, body = rows[start], rows[start + has_header :]
        joined = _joined_rows(body, separator, len(top.cells))
        for row in body:
            if not all(map(is_blank, row.cells[len(top.cells) :])):
                first = f"the header (row {top.number})" if has_header else f"row {top.number}"
                fix = "name every column" if has_header else "give every row the same columns"
                raise ValueError(
                    f"{source}, row {row.number} has {len(row.cells)} cells but {first} has "
                    f"{len(top.cells)}; {fix}, and put a cell that holds {separator!r} in double "
                    "quotes"
                )
    table = from_grid(source, rows, wanted, has_header)
    if spaced and not has_header:
        table.notes.append(f"most cells have a space after the {separator!r}, which is left out")
    if unquoted:
        table.notes.append(
            f"double quotes around cells, first in row {unquoted}, are read as a spreadsheet's "
            "quoting; if they are part of the text, save the table as xlsx or JSON Lines"
        )
    finding = "with a line break in a cell, whose lines look like rows of their own"
    advice = 'if two lone " have joined them, remove those, or quote their cells and write ""'
    table.notes.extend(about(joined, finding, advice))
    return table


def _joined_rows(body: Sequence[Row], separator: str, width: int) -> list[int]:
    """A cell that begins with a lone quote takes in every row up to the next, and is valid CSV."""

    def holds_rows(cell: str) -> bool:
        first, *inner, last = cell.split("\n")
        ends = (first + last).count(separator)  # these are the two halves of a row
        counts = [line.count(separator) for line in inner if line.strip()] or [ends]
        return '"' not in cell and ends >= width - 1 and 2 * counts.count(width - 1) > len(counts)

    broken = [(row.number, str(cell)) for row in body for cell in row.cells if "\n" in str(cell)]
    if width == 1 and len(broken) > max(1, len(body) / 2):
        return []  # any line fits one column, but here texts of several lines are the rule
    return [number for number, cell in broken if holds_rows(cell)]


def _head(text: str, separator: str, *, skip_spaces: bool) -> list[Row]:
    grid = csv.reader(split_lines(text), delimiter=separator, skipinitialspace=skip_spaces)
    try:
        return list(islice(filled_rows(grid), HEAD_ROWS))
    except csv.Error:  # reading it all will name the row
        return []


def _fit(text: str, separator: str, wanted: Sequence[str]) -> tuple[float, ...]:
    """How well a separator explains the top of the file; the larger, the better."""
    if not (rows := _head(text, separator, skip_spaces=True)):
        return False, False, 0.0, 0, 0
    start = find_header(rows, wanted)
    width = len(rows[start].cells)
    even = sum(len(row.cells) == width for row in rows[start:]) / len(rows[start:])
    return named_header(rows, wanted) is not None, width > 1, even, -start, width


def _bare_fit(text: str, separator: str, wanted: Sequence[str]) -> tuple[float, ...]:
    """Without a header, only rows of one width show a separator.

    Texts seldom all hold a tab, and the wrong separator leaves the quotes around cells in them.
    """
    widths = [len(row.cells) for row in _head(text, separator, skip_spaces=True)] or [0]
    needed = max((int(name) for name in wanted if name.isdecimal()), default=0)
    if widths[0] < 2 or 10 * widths.count(widths[0]) < 9 * len(widths):
        return ()
    rows = _head(text, separator, skip_spaces=False)
    quotes = sum(str(cell).count('"') for row in rows for cell in row.cells)
    return widths[0] >= needed, separator == "\t", -quotes


def _is_spaced(text: str, separator: str, wanted: Sequence[str], has_header: bool) -> bool:
    """A space after a separator belongs to the cell, unless the header or most cells have one."""
    head = _head(text, separator, skip_spaces=False)
    shown = [head[find_header(head, wanted)]] if head and has_header else head
    spaced = [cell_text(cell).startswith(" ") for row in shown for cell in row.cells[1:]]
    return any(spaced) and (all(spaced) if has_header else 2 * sum(spaced) > len(spaced))


def _parse(text: str, separator: str, *, skip_spaces: bool = False) -> Iterator[list[str]]:
    reader = csv.reader(
        split_lines(text), delimiter=separator, skipinitialspace=skip_spaces, strict=True
    )
    number = 1
    try:
        for row in reader:
            yield row
            number += 1
    except csv.Error as error:
        raise csv.Error(
            f"row {number}: {error}; a cell that begins with a double quote must end with "
            "one, and have any others doubled"
        ) from None


def _tab_rows(text: str, has_header: bool) -> tuple[list[Row], int | None]:
    """Also gives the first row that lost quotes around a word such as "Well,": perhaps speech."""
    plain = list(filled_rows(line.split("\t") for line in text.split("\n")))
    try:
        quoted = list(filled_rows(_parse(text, "\t"))) if '"' in text else None
    except csv.Error:
        quoted = None
    if quoted is None or not _is_quoted(plain, quoted, has_header):
        return plain, None
    speech = (row.number for row in plain for cell in row.cells if _SPEECH.fullmatch(str(cell)))
    return quoted, next(speech, None)


def _is_quoted(plain: Sequence[Row], quoted: Sequence[Row], has_header: bool) -> bool:
    """Spreadsheets quote cells in a TSV; in one from a corpus or an editor, a quote is text."""
    plain_widths, quoted_widths = ([len(row.cells) for row in rows] for rows in (plain, quoted))
    if plain_widths != quoted_widths:
        # Quotes enclose tabs or line ends, rightly so if that makes the rows more even.
        return _uneven(quoted_widths) < _uneven(plain_widths)
    with_quotes = [str(cell) for row in plain for cell in row.cells if '"' in str(cell)]
    if not all(cell.startswith('"') for cell in with_quotes):
        return False
    # A program quotes every text, the header's too, or else only the cells that need it.
    shown = plain[:1] if has_header else plain
    is_habit = all(any('"' in str(cell) for cell in row.cells) for row in shown)
    return is_habit or all(re.search('[",;]', cell[1:-1]) for cell in with_quotes)


def _uneven(widths: list[int]) -> int:
    return len(widths) - max(Counter(widths).values(), default=0)


def lines(
    columns: Sequence[str], rows: Iterable[Sequence[object]], separator: str, *, verbatim: bool
) -> Iterator[str]:
    buffer = io.StringIO()
    # A writer quotes the cells that hold any character of its line end. The wary one is for
    # a;=1+1, which a spreadsheet that also splits at semicolons would run. From Python 3.13 on,
    # a line end must not hold the writer's own separator.
    plain, wary = (
        csv.writer(buffer, delimiter=separator, lineterminator=end)
        for end in ("\r\n", "\r\n" + _SEPARATORS.replace(separator, ""))
    )
    for row in chain([columns], rows):
        cells = list(map(cell_text, row))
        writer = wary if _INNER_FORMULA.search("\n".join(cells)) else plain
        writer.writerow(cells if verbatim else map(_defuse, cells))
        yield buffer.getvalue().removesuffix(writer.dialect.lineterminator) + "\n"
        buffer.seek(0)
        buffer.truncate()


def _defuse(cell: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula."""
    content = cell.strip()
    if len(content) > 1 and content[0] in "=+-@" and not _NUMBER.fullmatch(content):
        return "'" + cell
    return cell
