"""Fields of JSON objects by name: whatever its case, and with dots for those inside others."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from gptkern._tools.inputs.table import Row, Table, fold

MISSING = object()
_folded = lru_cache(1024)(fold)  # every row has the same few keys


def field_of(value: object, name: str) -> object:
    """Such as meta.url, or answers.0 for a list's first item. A key with that very name wins."""
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if not isinstance(value, dict):
        return MISSING
    if name in value:
        return value[name]
    folded = _folded(name)
    for key, item in value.items():
        if _folded(key) == folded:
            return item
    for key, item in value.items():
        if (rest := inside(key, name)) and (found := field_of(item, rest)) is not MISSING:
            return found
    return MISSING


def inside(key: str, name: str) -> str:
    """What is left of a nested field's name within that key, or "" if it lies elsewhere."""
    head, name = f"{_folded(key)}.", _folded(name)
    return name[len(head) :] if name.startswith(head) else ""


def with_nested(table: Table, names: Iterable[str]) -> Table:
    """Adds a column for each name that no column has, but a field inside some row's cell."""
    for name in names:
        if "." in name and fold(name) not in map(fold, table.columns):
            found = [MISSING] * len(table.rows)
            for index, column in enumerate(table.columns):
                if rest := inside(column, name):
                    found = [
                        field_of(row.cells[index], rest) if cell is MISSING else cell
                        for row, cell in zip(table.rows, found, strict=True)
                    ]
            if any(cell is not MISSING for cell in found):
                rows = [
                    Row(row.number, [*row.cells, None if cell is MISSING else cell])
                    for row, cell in zip(table.rows, found, strict=True)
                ]
                table = replace(table, columns=[*table.columns, name.strip()], rows=rows)
    return table
