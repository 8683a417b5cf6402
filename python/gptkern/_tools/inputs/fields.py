"""Fields of JSON objects by name: whatever its case, and with dots for those inside others."""

from collections.abc import Iterable
from dataclasses import replace

from gptkern._tools.inputs.table import Row, Table, fold

MISSING = object()


def field_of(value: object, name: str) -> object:
    """Such as meta.url, or answers.0 for a list's first item. A key with that very name wins."""
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if not isinstance(value, dict):
        return MISSING
    if name in value:
        return value[name]
    name, items = fold(name), [(fold(key), item) for key, item in value.items()]
    for key, item in items:
        if key == name:
            return item
    inner = (field_of(item, name[len(k) + 1 :]) for k, item in items if name.startswith(f"{k}."))
    return next((found for found in inner if found is not MISSING), MISSING)


def with_nested(table: Table, names: Iterable[str]) -> Table:
    """Adds a column for each name that no column has, but a field inside some row's cell."""
    for name in names:
        if "." in name and fold(name) not in map(fold, table.columns):
            records = (dict(zip(table.columns, row.cells, strict=True)) for row in table.rows)
            found = [field_of(record, name) for record in records]
            if any(cell is not MISSING for cell in found):
                rows = [
                    Row(row.number, [*row.cells, None if cell is MISSING else cell])
                    for row, cell in zip(table.rows, found, strict=True)
                ]
                table = replace(table, columns=[*table.columns, name.strip()], rows=rows)
    return table
