"""Any input as a stream of JSON Lines, for a command that never holds more than a piece of it."""

import codecs
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from gptkern._base.batches import by_size
from gptkern._tools.inputs import compression, json_rows, text_files
from gptkern._tools.inputs.documents import without_repeated_headers
from gptkern._tools.inputs.fields import with_nested
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.inputs.table import Formula, carried_names

_OBJECT = re.compile(rb'\s*\{\s*"')
_DOCUMENT = re.compile(rb"\s*(\[\s*(\{|$)|\{\s*$)")  # an array of objects, or an indented object


class Piece(NamedTuple):
    lines: list[bytes]
    batch: Any = None  # of Parquet: the same rows, with all of their columns and types


def streamed_form(file: str, reader: Reader, wanted: Sequence[str]) -> str:
    """Corpora give JSON Lines all sorts of names, such as .json.gz, so the first line decides."""
    if (form := reader.form_of(file, wanted)) in ("parquet", "xlsx"):
        return form
    if reader.options["format"] and form not in ("json", "jsonl"):
        return form
    first = next(filter(bytes.strip, text_files.read_lines(file)), b"")
    text_files.refuse_misnamed(file, first)
    if form not in ("json", "jsonl"):
        is_unnamed = not first and not compression.inner_suffix(file)
        if not (_OBJECT.match(first) or is_unnamed):
            return form
    if reader.options["encoding"] or _DOCUMENT.match(first):
        return "json"
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError(f"{file} is UTF-16; save it as UTF-8, or give --encoding utf-16")
    return "jsonl"


class Stream(NamedTuple):
    """JSON Lines give their own lines, and Parquet only `fields`. Other files are read whole."""

    path: Path
    reader: Reader  # its options name the format
    fields: Sequence[str]  # the first holds the text

    def lines(self) -> Iterator[bytes]:
        file, form = str(self.path), self.reader.options["format"]
        if form == "jsonl":
            return text_files.read_lines(file)
        if form == "parquet":
            from gptkern._tools.inputs import parquet

            batches = parquet.stream(file, self.fields, all_columns=False)
            return chain.from_iterable(lines for lines, _ in batches)
        # Half an emoji goes out as the escape that it came in as.
        return (line.encode(errors="backslashreplace") for line in self._table_lines(file))

    def pieces(self, n_bytes: int) -> Iterator[Piece]:
        if self.reader.options["format"] != "parquet":
            return map(Piece, by_size(self.lines(), len, n_bytes))
        from gptkern._tools.inputs import parquet

        return map(Piece._make, parquet.stream(str(self.path), self.fields, all_columns=True))

    def _table_lines(self, file: str) -> Iterator[str]:
        if self.reader.options["format"] == "text":
            record = {"id": self.path.name, self.fields[0]: self.reader.whole_text(file)}
            return json_rows.lines(list(record), [list(record.values())])
        table = without_repeated_headers(self.reader.stored(file, self.fields[:1]))
        if table.rows:
            with_nested(table, self.fields[:1]).find_texts(self.fields[0])
        rows = ([None if isinstance(c, Formula) else c for c in row.cells] for row in table.rows)
        return json_rows.lines(carried_names(table.columns, ()), rows)
