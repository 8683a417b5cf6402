"""How the user wants tables to be read."""

import dataclasses
from collections.abc import Sequence

from gptkern import _tables
from gptkern._tables.table import Table


@dataclasses.dataclass(frozen=True)
class Reader:
    form: str | None
    encoding: str | None
    sheet: str | None

    def form_of(self, file: str, wanted: Sequence[str]) -> str:
        """A file whose name gives no format is a table if the user names a column of it."""
        return self.form or _tables.format_of(file, "tsv" if wanted else "text")

    def read(self, file: str, wanted: Sequence[str]) -> Table:
        form = self.form_of(file, wanted)
        return _tables.read(file, form, wanted, encoding=self.encoding, sheet=self.sheet)
