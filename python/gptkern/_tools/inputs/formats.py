"""The format that a file's name gives, and a table written in it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from gptkern._tools.inputs import compression, delimited, json_rows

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


def names_a_table(name: str) -> bool:
    return compression.inner_suffix(name) in _BY_SUFFIX


def format_of(name: str, default: str) -> str:
    if (suffix := compression.inner_suffix(name)) in _UNSUPPORTED:
        raise ValueError(
            f"{name}: {suffix} is not supported; use .csv, .tsv, .jsonl, .xlsx or .parquet, "
            "plain or as .gz or .zst"
        )
    return _BY_SUFFIX.get(suffix, default)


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
