"""The tables of a folder, as one."""

from collections import Counter
from collections.abc import Iterable, Mapping

from gptkern._tools.inputs.table import Row, Table, check_size, fold


class _Place(int):
    """Numbers a row among all. In a message it gives the row's own number, and its file."""

    shown: str

    def __format__(self, _: str) -> str:
        return self.shown


def keyed(columns: list[str]) -> dict[tuple[str, int], int]:
    """Columns match across files by name and, where a file repeats a name, by their turn."""
    turns: Counter[str] = Counter()
    found = {}
    for column, name in enumerate(map(fold, columns)):
        turns[name] += 1
        found[name, turns[name]] = column
    return found


def all_columns(headers: Iterable[list[str]]) -> dict[tuple[str, int], str]:
    """Each under the name that it first had."""
    names: dict[tuple[str, int], str] = {}
    for columns in headers:
        for key, column in keyed(columns).items():
            names.setdefault(key, columns[column])
    return names


def joined(folder: str, tables: Mapping[str, Table]) -> Table:
    """It has every column that any file has, after `file` unless that is one of them."""
    names = all_columns(table.columns for table in tables.values())
    check_size(folder, sum(len(table.rows) for table in tables.values()), len(names))
    own = [] if ("file", 1) in names else ["file"]
    rows: list[Row] = []
    for file, table in tables.items():
        columns = list(map(keyed(table.columns).get, names))
        for row in table.rows:
            place = _Place(len(rows) + 1)
            place.shown = f"{row.number} of {file}"
            cells = [None if column is None else row.cells[column] for column in columns]
            rows.append(Row(place, [*[file] * len(own), *cells]))
    header = next(iter(tables.values())).header
    return Table(folder, [*own, *names.values()], rows, header=header)
