"""Tables as JSON objects: one a line, or all in one array."""

from collections.abc import Iterable, Iterator, Sequence

from gptkern._tables import typed_json
from gptkern._tables.table import MAX_CELLS, Row, Table, check_count, check_size


def read(source: str, text: str) -> Table:
    records: dict[int, dict[str, object]] = {}
    check_count(source, text.count(","), MAX_CELLS, "cells")
    place = source
    try:
        array = typed_json.loads(text) if text.lstrip().startswith("[") else None
        for number, item in enumerate(array if isinstance(array, list) else text.split("\n"), 1):
            place = f"{source}, row {number}"
            if array is None and not item.strip():
                continue
            record = typed_json.loads(item) if array is None else item
            if not isinstance(record, dict):
                raise ValueError('not a JSON object, such as {"sentence": "The cat sat."}')
            # What could not be written out is refused now, before any scoring.
            typed_json.dumps(record).encode()
            records[number] = record
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    check_size(source, len(records), len(keys))
    rows = [Row(number, [record.get(key) for key in keys]) for number, record in records.items()]
    return Table(source, [key.strip() for key in keys], rows)


def lines(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    return (typed_json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)


def array_lines(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    yield "["
    for index, line in enumerate(lines(columns, rows)):
        yield (",\n" if index else "\n") + line.rstrip("\n")
    yield "\n]\n"
