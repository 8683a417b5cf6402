"""The texts in a user's file, and the notes on rows that hold none."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from gptkern._base.notes import note
from gptkern._tools.inputs.cells import about, written_text
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.inputs.table import USUAL_TEXT_COLUMNS, Row, Table, cell_text, fold, listing


class Document(NamedTuple):
    row: int | None  # None for a whole file of plain text
    text: str


def read_documents(file: str, column: str | None, reader: Reader) -> list[Document]:
    """A plain file is one document, and a table has one a row. White space alone is none."""
    if is_plain(file, column, reader):
        text = reader.whole_text(file)
        return [Document(None, text)] if text.strip() else []
    return documents_in(reader.read(file, [] if column is None else [column]), column)


def is_plain(file: str, column: str | None, reader: Reader) -> bool:
    return column is None and reader.options["sheet"] is None and reader.form_of(file, []) == "text"


def documents_in(table: Table, column: str | None) -> list[Document]:
    table = without_repeated_headers(table)
    index = text_column(table, column, None)
    texts = {row.number: written_text(table, row, index) for row in table.rows}
    empty = (row for row, text in texts.items() if not text.strip())
    note_rows(table.source, empty, "left out for an empty text")
    return [Document(row, text) for row, text in texts.items() if text.strip()]


def without_repeated_headers(table: Table) -> Table:
    """Files that were joined keep their headers, each with any byte-order mark."""
    if table.header is False:
        return table
    header = list(map(fold, table.columns))

    def repeats(row: Row) -> bool:
        cells = (fold(cell_text(cell).removeprefix("\ufeff")) for cell in row.cells)
        return all(cell == name for cell, name in zip(cells, header, strict=True))

    headers = {row.number for row in table.rows if repeats(row)}
    note_rows(table.source, headers, "left out for repeating the header")
    return replace(table, rows=[row for row in table.rows if row.number not in headers])


def note_rows(name: str, rows: Iterable[int], finding: str, advice: str = "") -> None:
    for message in about(rows, finding, advice):
        note(f"{name}: {message}")


def text_column(table: Table, name: str | None, label: int | None) -> int:
    """The column that the user names, or else the only one with a usual name, such as "text"."""
    if name is None:
        usual = [column for column in table.columns if fold(column) in USUAL_TEXT_COLUMNS]
        if table.header is False and len(table.columns) == 1:
            usual = table.columns
        if len(usual) != 1:
            has = f"has the columns {listing(table.columns)}" if table.columns else "is empty"
            raise ValueError(
                f"{table.source} {has}; name the column of texts with --column{table.advice}"
            )
        name = usual[0]
    if (column := table.find_texts(name)) == label:
        raise ValueError("--column and --label name the same column")
    return column
