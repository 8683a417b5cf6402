"""Reads a user's files in the way that the options say."""

import os
from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypedDict

from gptkern._base.notes import note
from gptkern._base.options import Option
from gptkern._tools.inputs import delimited, formats, json_rows, text_files
from gptkern._tools.inputs.fields import with_nested
from gptkern._tools.inputs.folders import files_in
from gptkern._tools.inputs.joined import joined
from gptkern._tools.inputs.records import Records
from gptkern._tools.inputs.table import MAX_ROWS, Row, Table, check_count

_TABBED = "every line has a tab and is scored whole; if this is a table, name a --column"


class InputOptions(TypedDict, total=False):
    format: Annotated[
        str | None,
        Option(None, "A file's format.", choices=formats.INPUT_FORMATS, shown="from its name"),
    ]
    encoding: Annotated[
        str | None, Option(None, "A text file's encoding.", metavar="NAME", shown="UTF-8")
    ]
    sheet: Annotated[str | None, Option(None, "The sheet of a workbook to read.", metavar="NAME")]
    no_header: Annotated[
        bool, Option(False, "The first row is data, and the columns are named 1, 2, ...")
    ]


class Reader(NamedTuple):
    options: InputOptions
    several: bool = False

    def among(self, files: Sequence[str]) -> "Reader":
        """For a command that reads all of these files."""
        return self._replace(several=len(set(files)) > 1)

    def form_of(self, file: str, wanted: Sequence[str]) -> str:
        """A file whose name gives no format is a table if the user speaks of its columns."""
        if isinstance(file, Records):
            return "records"
        is_table = wanted or self.options["no_header"]
        return self.options["format"] or formats.format_of(file, "tsv" if is_table else "text")

    def read(self, source: str, wanted: Sequence[str]) -> Table:
        """A file, records, or all the files of a folder. A wanted nested field gets a column."""
        if isinstance(source, Records) or source == "-" or not os.path.isdir(source):
            return with_nested(self.stored(source, wanted), wanted)
        files = files_in([source])
        reader = self.among(files)
        tables = {file: reader.read(file, wanted) for file in files}
        for table in tables.values():
            for name in wanted if table.rows else ():
                table.find(name)
        return joined(source, tables)

    def stored(self, file: str, wanted: Sequence[str]) -> Table:
        """With just the file's own columns. Each choice made in reading it becomes a note."""
        if isinstance(file, Records):
            return json_rows.from_records(file, dict(enumerate(file.rows, 1)))
        table = self._parsed(file, wanted)
        for message in table.notes:
            note(f"{table.source}: {message}")
        return table

    def whole_text(self, file: str) -> str:
        name, text = text_files.display_name(file), self._text(file)
        if "\0" in text:
            advice = "save it as UTF-8" if self.several else "give --encoding, such as utf-16-le"
            raise ValueError(
                f"{name} has zero bytes, so it is not plain text; {advice}, or to train on a file "
                "of token ids, name it NAME.bin"
            )
        return text

    def _text(self, file: str) -> str:
        return text_files.read_text(file, self.options["encoding"], several=self.several)

    def _parsed(self, file: str, wanted: Sequence[str]) -> Table:
        """The `wanted` columns help to find its header."""
        name, form = text_files.display_name(file), self.form_of(file, wanted)
        sheet, has_header = self.options["sheet"], not self.options["no_header"]
        if form == "xlsx":
            from gptkern._tools.inputs import workbook

            return workbook.read(name, text_files.read_bytes(file), wanted, sheet, has_header)
        if sheet is not None:
            raise ValueError(f"--sheet is for xlsx workbooks, but {name} is read as {form}")
        if form == "parquet":
            from gptkern._tools.inputs import parquet

            return parquet.read(file)
        text = self._text(file)
        # Counted before parsing, which takes some hundred bytes for each.
        check_count(name, text.count("\n", 0, -1) + 1, MAX_ROWS, "rows")
        if form in ("json", "jsonl"):
            return json_rows.read(name, text, wanted, as_lines=form == "jsonl")
        if form == "text":
            rows = [Row(n, [line]) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
            tabbed = rows and all("\t" in str(row.cells[0]).strip() for row in rows)
            return Table(name, ["text"], rows, [_TABBED] if tabbed else [])
        return delimited.read(name, text, wanted, "\t" if form == "tsv" else ",", has_header)
