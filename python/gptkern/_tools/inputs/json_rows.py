"""Tables as JSON objects: one a line, or all in one array."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from gptkern._tools.inputs import typed_json
from gptkern._tools.inputs.table import (
    MAX_CELLS,
    Row,
    Table,
    check_count,
    check_size,
    fold,
    is_blank,
    listing,
    named_header,
)

# Each row gets a cell for every key of the file, so rows that share no keys cost their square.
MAX_CELLS_PER_VALUE = 100
_FEW_CELLS = 1_000_000


def read(source: str, text: str, wanted: Sequence[str], *, as_lines: bool) -> Table:
    records: dict[int, dict[str, object]] = {}
    check_count(source, text.count(","), MAX_CELLS, "cells")
    _refuse_one_object(source, text, wanted, as_lines)
    place = source
    try:
        array = typed_json.loads(text) if text.lstrip().startswith("[") else None
        for number, item in enumerate(array if isinstance(array, list) else text.split("\n"), 1):
            place = f"{source}, row {number}"
            if array is None and not item.strip():
                continue
            record = as_record(typed_json.loads(item) if array is None else item)
            typed_json.dumps(record)  # what is too deep to write out is refused before any scoring
            records[number] = record
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    return from_records(source, records)


def as_record(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise ValueError('not a JSON object, such as {"text": "The cat sat."}')
    return value


def from_records(source: str, records: Mapping[int, dict[str, object]]) -> Table:
    """Takes each row by its number."""
    column_of = _columns(records.values())
    keys = list(dict.fromkeys(column_of.values()))
    check_size(source, len(records), len(keys))
    n_values = sum(map(len, records.values()))
    if len(records) * len(keys) > max(MAX_CELLS_PER_VALUE * n_values, _FEW_CELLS):
        raise ValueError(
            f"the rows of {source} have {len(keys):,} different keys, which makes more than "
            f"{MAX_CELLS_PER_VALUE} cells for each value; give every row the same keys"
        )
    rows = []
    for number, record in records.items():
        cells: dict[str, object] = dict.fromkeys(keys)
        for key, value in record.items():
            if is_blank(cells[column_of[key]]):
                cells[column_of[key]] = value
        rows.append(Row(number, list(cells.values())))
    return Table(source, [key.strip() for key in keys], rows)


def _columns(records: Collection[dict[str, object]]) -> dict[str, str]:
    """Each key's column. Question and question are one, unless a row gives them two values."""
    folded = {key: fold(key) for key in dict.fromkeys(chain.from_iterable(records))}
    apart = set()
    for record in records if len(set(folded.values())) < len(folded) else ():
        values: dict[str, object] = {}
        for key, value in record.items():
            if not is_blank(value) and values.setdefault(folded[key], value) != value:
                apart.add(folded[key])
    first: dict[str, str] = {}
    return {
        key: key if name in apart else first.setdefault(name, key) for key, name in folded.items()
    }


def _refuse_one_object(source: str, text: str, wanted: Sequence[str], as_lines: bool) -> None:
    """A file that is a single object is a table only if that is one row, on one line."""
    try:
        whole = typed_json.loads(text) if text.lstrip().startswith("{") else None
    except ValueError:  # such as a second line of JSON Lines
        return
    if not isinstance(whole, dict):
        return
    flat: list[object] = [key for key, value in whole.items() if not isinstance(value, list | dict)]
    has_columns = named_header([Row(1, flat)], wanted) is not None
    is_row = as_lines or has_columns or len(flat) == len(whole)
    if not is_row or "\n" in text.strip():
        raise ValueError(
            f"{source} is one JSON object, with the keys {listing(list(whole))}; a table is an "
            'array of objects or an object a line, each like {"sentence": "The cat sat."}'
        )


def lines(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    return (typed_json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)


def array_lines(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    yield "["
    for index, line in enumerate(lines(columns, rows)):
        yield (",\n" if index else "\n") + line.rstrip("\n")
    yield "\n]\n"
