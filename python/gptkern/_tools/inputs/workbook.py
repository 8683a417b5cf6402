"""Excel workbooks (xlsx)."""

import datetime
import errno
import io
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import Any, BinaryIO

from gptkern._base.extras import extra
from gptkern._tools.inputs import table
from gptkern._tools.inputs.table import Formula, Row, Table, cell_text, fold, listing
from gptkern._tools.inputs.text_files import MAX_BYTES
from gptkern._tools.inputs.typed_json import Number

with extra("xlsx", "reading or writing xlsx"):
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.read_only import EMPTY_CELL
    from openpyxl.cell.text import Text
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
    from openpyxl.xml.functions import iterparse

MAX_ROWS = 1_048_576
MAX_SHEET_CELLS = 50_000_000  # more than fit in MAX_BYTES, were there no gaps
MAX_CELL_LENGTH = 32_767
# XML cannot hold these characters, so workbooks spell them _xHHHH_.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_SPELLED = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")
_LITERAL = re.compile(r'"[^"]*"|\\.')  # in a number format


def read(
    source: str, data: bytes, wanted: Sequence[str], sheet: str | None, has_header: bool = True
) -> Table:
    """The sheet named, or else the first that has the wanted columns."""
    try:
        sheets = _read_sheets(data, sheet)
    except MemoryError:
        raise
    except Exception as error:  # openpyxl lets the errors of its zip and XML layers through
        raise ValueError(f"cannot read the workbook {source}: {error}") from None
    if not sheets:
        return Table(source, [], [])
    fitting = (name for name in sheets if table.named_header(sheets[name], wanted) is not None)
    name = next(chain(fitting if has_header else (), sheets))
    found = table.from_grid(source, sheets[name], wanted, has_header)
    if len(sheets) == 1:
        return found
    note = f"read the sheet {name!r} of {listing(list(sheets))}; --sheet names another"
    return replace(found, source=f"{source} (sheet {name!r})", notes=[note, *found.notes])


def _read_sheets(data: bytes, only: str | None) -> dict[str, list[Row]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_BYTES:,} bytes; save it as CSV")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        typed, computed = _load(data, results=False), _load(data, results=True)
        names = [sheet.title for sheet in typed.worksheets if sheet.sheet_state == "visible"]
        if only is not None:
            names = [sheet.title for sheet in typed.worksheets if fold(sheet.title) == fold(only)]
            if not names:
                raise ValueError(f"no sheet {only!r} among {listing(typed.sheetnames)}")
        sheets = {name: _read_sheet(typed[name], computed[name]) for name in names}
    return {name: rows for name, rows in sheets.items() if rows}


def _load(data: bytes, *, results: bool) -> Any:
    """`load_workbook`, but that drops the escape from a literal _x000D_ in the shared strings."""
    reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=results)

    def read_strings() -> None:
        if part := reader.package.find(SHARED_STRINGS):
            with reader.archive.open(part.PartName[1:]) as xml:
                for _, node in iterparse(xml):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        reader.shared_strings.append(Text.from_tree(node).content)
                        node.clear()

    reader.read_strings = read_strings
    reader.read()
    return reader.wb


def _read_sheet(typed: Any, computed: Any) -> list[Row]:
    """A formula gives its stored result or, if no program ever ran it, its text."""
    rows, n_cells = [], 0
    typed.reset_dimensions()  # some programs state a wrong size
    computed.reset_dimensions()
    for number, pair in enumerate(zip(typed.rows, computed.rows, strict=True), 1):
        if number > MAX_ROWS:
            raise ValueError(f"it has more than {MAX_ROWS:,} rows")
        # openpyxl fills the gaps in a row, so a small file may stand for any number of cells.
        n_cells += len(pair[0])
        table.check_count("it", n_cells, MAX_SHEET_CELLS, "cells")
        cells = [
            None if a is EMPTY_CELL else _value(b if _is_stored(b) else a)
            for a, b in zip(*pair, strict=True)
        ]
        while cells and cells[-1] is None:
            cells.pop()
        if not all(map(table.is_blank, cells)):
            rows.append(Row(number, cells))
    return rows


def _is_stored(cell: Any) -> bool:
    """openpyxl gives no value for a result that is empty text, but leaves its type as "str"."""
    return cell.value is not None or cell.data_type == "str"


def _value(cell: Any) -> object:
    """What was typed, where the spreadsheet stored something else: TRUE, 007, 50%."""
    value = cell.value
    if cell.data_type == "f":  # an array formula is an object, and a data table's has no text
        return Formula(value if isinstance(value, str) else getattr(value, "text", "=TABLE()"))
    if isinstance(value, str):
        return _SPELLED.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, int | float) and "%" in cell.number_format:
        scale = 100 if "%" in _LITERAL.sub("", cell.number_format) else 1
        return f"{value * scale:.15g}%"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date()
    return value


def check_fits(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """openpyxl would write past Excel's limits, and cut a long cell without a word."""
    if len(columns) > table.MAX_COLUMNS:
        raise ValueError(
            f"the result passes a workbook's {table.MAX_COLUMNS:,} columns; write CSV instead"
        )
    for number, row in enumerate(chain([columns], rows), 1):
        if number > MAX_ROWS:
            raise ValueError(f"the result passes a workbook's {MAX_ROWS:,} rows; write CSV instead")
        for cell in row:
            if isinstance(cell, str | list | dict):
                _text(cell)


def write(
    file: BinaryIO, title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(title)
    sheet.freeze_panes = "A2"
    packed = io.BytesIO()  # a zip archive that met a full disk would fail again at exit
    with _spooling(sheet):
        for row in chain([columns], rows):
            sheet.append([_cell(sheet, value) for value in row])
        book.save(packed)
    file.write(packed.getvalue())


@contextmanager
def _spooling(sheet: Any) -> Iterator[None]:
    """openpyxl keeps a sheet in a temporary file, and after a failure leaves it open."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError) and type(error).__name__ != "SerialisationError":  # lxml
            raise
        raise OSError(
            errno.ENOSPC, f"no room for its sheet in {tempfile.gettempdir()} (TMPDIR): {error}"
        ) from error
    finally:
        if sheet._writer is not None:
            for step in (sheet.close, sheet._writer.close, sheet._writer.cleanup):
                with suppress(Exception):  # each fails if it is done already
                    step()


def _cell(sheet: Any, value: object) -> object:
    if isinstance(value, Number) and len(value) <= 15 and f"{float(value):.15g}" == value:
        return float(value)
    if isinstance(value, int) and abs(value) >= 10**15:
        value = str(value)  # a number cell keeps 15 digits, too few for an id
    if not isinstance(value, str | list | dict):
        return value
    if value == "":
        return None
    cell = WriteOnlyCell(sheet, _text(value))
    cell.data_type = "s"  # or else "=1+1" would be a formula, and "#N/A" an error
    return cell


def _text(value: object) -> str:
    text = _UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", cell_text(value))
    if len(text) > MAX_CELL_LENGTH:
        raise ValueError(
            f"a cell of {len(text):,} characters does not fit a workbook's {MAX_CELL_LENGTH:,}; "
            "write CSV instead"
        )
    return text
