"""Tables in and out, in the format that a file's name gives."""

from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from gptkern._tools.inputs import compression, delimited, json_rows, text_files
from gptkern._tools.inputs.table import MAX_ROWS, Row, Table, check_count

INPUT_FORMATS = ("text", "csv", "tsv", "jsonl", "json", "xlsx", "parquet")
_BY_SUFFIX = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".xlsx": "xlsx",
    ".parquet": "parquet",
}
_UNSUPPORTED = {
    *(".xls", ".xlsb", ".xlsm", ".ods", ".numbers", ".docx", ".pdf"),
    *(".feather", ".arrow", ".pkl", ".rds", ".sav", ".dta"),
    *(".bz2", ".xz", ".zip", ".tar", ".tgz"),
}
_TABBED = "every line has a tab and is scored whole; if this is a table, name a --column"


def names_a_table(name: str) -> bool:
    return compression.inner_suffix(name) in _BY_SUFFIX


def format_of(name: str, default: str) -> str:
    if (suffix := compression.inner_suffix(name)) in _UNSUPPORTED:
        raise ValueError(
            f"{name}: {suffix} is not supported; use .csv, .tsv, .jsonl, .xlsx or .parquet, "
            "plain or as .gz or .zst"
        )
    return _BY_SUFFIX.get(suffix, default)


def read(
    source: str,
    form: str,
    wanted: Sequence[str] = (),
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    has_header: bool = True,
    several: bool = False,
) -> Table:
    """Reads a file ("-" is standard input). The `wanted` columns help to find its header."""
    name = text_files.display_name(source)
    if form == "xlsx":
        from gptkern._tools.inputs import workbook

        return workbook.read(name, text_files.read_bytes(source), wanted, sheet, has_header)
    if sheet is not None:
        raise ValueError(f"--sheet is for xlsx workbooks, but {name} is read as {form}")
    if form == "parquet":
        from gptkern._tools.inputs import parquet

        return parquet.read(source)
    text = text_files.decode(text_files.read_bytes(source), name, encoding, several=several)
    # Counted before parsing, which takes some hundred bytes for each.
    check_count(name, text.count("\n", 0, -1) + 1, MAX_ROWS, "rows")
    if form in ("json", "jsonl"):
        return json_rows.read(name, text, wanted, as_lines=form == "jsonl")
    if form == "text":
        lines = enumerate(text.split("\n"), 1)
        rows = [Row(n, [line]) for n, line in lines if line.strip()]
        tabbed = rows and all("\t" in str(row.cells[0]).strip() for row in rows)
        return Table(name, ["text"], rows, [_TABBED] if tabbed else [])
    return delimited.read(name, text, wanted, "\t" if form == "tsv" else ",", has_header)


def lines(
    form: str, columns: Sequence[str], rows: Iterable[Sequence[object]], *, verbatim: bool = False
) -> Iterator[str]:
    """The table in one of the text formats, a row at a time."""
    if form == "jsonl":
        return json_rows.lines(columns, rows)
    if form == "json":
        return json_rows.array_lines(columns, rows)
    return delimited.lines(columns, rows, "\t" if form == "tsv" else ",", verbatim=verbatim)


def write(
    file: BinaryIO,
    form: str,
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    verbatim: bool = False,
    title: str = "results",
) -> None:
    """`title` names the sheet of a workbook."""
    if form == "xlsx":
        from gptkern._tools.inputs import workbook

        workbook.write(file, title, columns, rows)
    else:
        # Half an emoji, which only JSON can hold, goes out as the escape that it came in as.
        written = lines(form, columns, rows, verbatim=verbatim)
        file.writelines(line.encode(errors="backslashreplace") for line in written)
