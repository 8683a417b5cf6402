"""Reads a user's files in the way that the options say."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypedDict

from gptkern._base.notes import note
from gptkern._base.options import Option
from gptkern._tools.inputs import formats, text_files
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


class Reader(NamedTuple):
    options: InputOptions
    several: bool = False

    def among(self, files: Sequence[str]) -> "Reader":
        """For a command that reads all of these files."""
        return self._replace(several=len(set(files)) > 1)

    def form_of(self, file: str, wanted: Sequence[str]) -> str:
        """A file whose name gives no format is a table if the user names a column of it."""
        return self.options["format"] or formats.format_of(file, "tsv" if wanted else "text")

    def read(self, file: str, wanted: Sequence[str]) -> Table:
        """Each choice that was made in reading it becomes a note."""
        table = formats.read(
            file,
            self.form_of(file, wanted),
            wanted,
            encoding=self.options["encoding"],
            sheet=self.options["sheet"],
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
