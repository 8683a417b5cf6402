"""How the user wants tables to be read."""

import dataclasses
from collections.abc import Sequence

from gptkern._tools import inputs
from gptkern._tools.inputs import text_files
from gptkern._tools.inputs.table import Table


@dataclasses.dataclass(frozen=True)
class Reader:
    form: str | None
    encoding: str | None
    sheet: str | None
    several: bool = False

    def among(self, files: Sequence[str]) -> "Reader":
        """For a command that reads all of these files."""
        return dataclasses.replace(self, several=len(set(files)) > 1)

    def form_of(self, file: str, wanted: Sequence[str]) -> str:
        """A file whose name gives no format is a table if the user names a column of it."""
        return self.form or inputs.format_of(file, "tsv" if wanted else "text")

    def read(self, file: str, wanted: Sequence[str]) -> Table:
        form = self.form_of(file, wanted)
        return inputs.read(
            file, form, wanted, encoding=self.encoding, sheet=self.sheet, several=self.several
        )

    def whole_text(self, file: str) -> str:
        name = text_files.display_name(file)
        data = text_files.read_bytes(file)
        text = text_files.decode(data, name, self.encoding, several=self.several)
        if "\0" in text:
            advice = "save it as UTF-8" if self.several else "give --encoding, such as utf-16-le"
            raise ValueError(
                f"{name} has zero bytes, so it is not plain text; {advice}, or to train on a file "
                "of token ids, name it NAME.bin"
            )
        return text
