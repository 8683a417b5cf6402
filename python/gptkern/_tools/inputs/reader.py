"""Reads a user's files in the way that the options say."""

import os
from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypedDict

from gptkern._base.notes import note
from gptkern._base.options import Option
from gptkern._tools.inputs import formats, json_rows, text_files
from gptkern._tools.inputs.fields import with_nested
from gptkern._tools.inputs.folders import files_in
from gptkern._tools.inputs.joined import joined
from gptkern._tools.inputs.records import Records
from gptkern._tools.inputs.table import Table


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
        table = formats.read(
            file,
            self.form_of(file, wanted),
            wanted,
            encoding=self.options["encoding"],
            sheet=self.options["sheet"],
            has_header=not self.options["no_header"],
            several=self.several,
        )
        for message in table.notes:
            note(f"{table.source}: {message}")
        return table

    def whole_text(self, file: str) -> str:
        name = text_files.display_name(file)
        data = text_files.read_bytes(file)
        text = text_files.decode(data, name, self.options["encoding"], several=self.several)
        if "\0" in text:
            advice = "save it as UTF-8" if self.several else "give --encoding, such as utf-16-le"
            raise ValueError(
                f"{name} has zero bytes, so it is not plain text; {advice}, or to train on a file "
                "of token ids, name it NAME.bin"
            )
        return text
