"""The texts in a user's files, with the label or the response of each."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gptkern._base.notes import note
from gptkern._tables import text_files
from gptkern._tables.cells import about, text_of
from gptkern._tables.reader import Reader
from gptkern._tables.table import USUAL_TEXT_COLUMNS, Row, Table, cell_text, fold, listing
from gptkern._training_runs.labels import class_key
from gptkern._training_runs.options import Options
from gptkern._training_runs.template import Template


class Entry(NamedTuple):
    row: int | None  # None for a whole file of plain text
    text: str  # a document, a text to classify, or a prompt
    answer: str = ""  # its label, or its response with any space before it


class Input(NamedTuple):
    name: str
    entries: list[Entry]


def read_input(file: str, options: Options, reader: Reader) -> Input:
    name = text_files.display_name(file)
    template = None if options.prompt is None else Template(options.prompt)
    named = [options.column, options.label, options.response]
    wanted = [*(template.names if template else []), *(one for one in named if one is not None)]
    if reader.form_of(file, wanted) == "text" and not wanted and reader.sheet is None:
        text = text_files.decode(text_files.read_bytes(file), name, reader.encoding)
        if "\0" in text:
            raise ValueError(
                f"{name} has zero bytes, so it is not plain text; name a file of token ids "
                "NAME.bin, or give --encoding, such as utf-16-le"
            )
        return Input(name, [Entry(None, text)] if text else [])
    table = read_table(file, wanted, reader)
    header = list(map(fold, table.columns))
    headers = {row.number for row in table.rows if _repeats(row, header)}
    note_rows(name, headers, "left out for repeating the header")
    if template and options.response is not None:
        entries = _prompts(table, template, table.find(options.response))
        lack = "an empty prompt or response"
    else:
        label = None if options.label is None else table.find(options.label)
        entries = _texts(table, text_column(table, options.column, label), label)
        lack = "an empty text" + (" or label" if label is not None else "")
    empty = {row.number for row in table.rows} - {entry.row for entry in entries}
    note_rows(name, empty, f"left out for {lack}")
    return Input(name, [entry for entry in entries if entry.row not in headers])


def read_table(file: str, wanted: Sequence[str], reader: Reader) -> Table:
    table = reader.read(file, wanted)
    for message in table.notes:
        note(f"{table.source}: {message}")
    return table


def note_rows(name: str, rows: Iterable[int], finding: str, advice: str = "") -> None:
    for message in about(rows, finding, advice):
        note(f"{name}: {message}")


def text_column(table: Table, name: str | None, label: int | None) -> int:
    """The column that the user names, or else the only one with a usual name, such as "text"."""
    if name is None:
        usual = [column for column in table.columns if fold(column) in USUAL_TEXT_COLUMNS]
        if len(usual) != 1:
            has = f"has the columns {listing(table.columns)}" if table.columns else "is empty"
            raise ValueError(f"{table.source} {has}; name the column of texts with --column")
        name = usual[0]
    if (column := table.find(name)) == label:
        raise ValueError("--column and --label name the same column")
    return column


def _repeats(row: Row, header: Sequence[str]) -> bool:
    """Files that were joined keep their headers, each with any byte-order mark."""
    cells = (fold(cell_text(cell).removeprefix("\ufeff")) for cell in row.cells)
    return all(cell == name for cell, name in zip(cells, header, strict=True))


def _texts(table: Table, column: int, label: int | None) -> list[Entry]:
    entries = []
    for row in table.rows:
        text = text_of(table, row, column)
        answer = "" if label is None else text_of(table, row, label)
        if text and (label is None or class_key(answer)):
            entries.append(Entry(row.number, text, answer))
    return entries


def _prompts(table: Table, template: Template, response: int) -> list[Entry]:
    columns = {name: table.find(name) for name in template.names}
    if response in columns.values():
        raise ValueError("--prompt holds the --response column; end it where the response begins")
    entries = []
    for row in table.rows:
        cells = {name: text_of(table, row, column) for name, column in columns.items()}
        if any(cells.values()) and (answer := text_of(table, row, response)):
            # GPT-2 keeps a space with the word after it, so the space is the response's.
            prompt = template.filled(cells).rstrip(" ")
            entries.append(Entry(row.number, prompt, " " * (prompt[-1] != "\n") + answer))
    return entries
