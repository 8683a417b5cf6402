"""Rows that are Python's values: a DataFrame, a data set, dicts, or what pyarrow has read."""

import base64
import math
import os
from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import islice
from typing import Any, Protocol

import numpy as np

from gptkern._base import checks
from gptkern._base.paths import Source, as_path
from gptkern._tools.inputs.table import MAX_ROWS, check_count, listing
from gptkern._tools.inputs.typed_json import MAX_DEPTH, Number

Record = dict[str, object]
_ALLOWED = "a path, a list of them, a DataFrame or a list of dicts"


class _Frame(Protocol):
    @property
    def columns(self) -> Any: ...


Data = Source | Iterable[Source] | Iterable[Mapping[str, Any]] | _Frame


class Records(str):
    """A table in memory. It goes wherever a file's name does, and its own name is for messages."""

    rows: list[Record]


def sources(name: str, value: Any) -> list[str]:
    """The inputs that an argument stands for: the names of files, or one `Records`."""
    if isinstance(value, Mapping):
        raise TypeError(
            f"{name} must be {_ALLOWED}, not a {type(value).__name__} with the keys "
            f"{listing(list(value))}; pick a split, as in data['train'], or make a DataFrame of it"
        )
    if isinstance(value, str | os.PathLike):
        value = [value]
    if isinstance(value, bytes) or not np.iterable(value):
        raise TypeError(f"{name} must be {_ALLOWED}, not {checks.describe(value)}")
    items = list(islice(_rows_of(name, value), MAX_ROWS + 1))
    check_count(name, len(items), MAX_ROWS, "rows")
    if not items and hasattr(type(value), "columns"):
        raise ValueError(f"the table in `{name.lstrip('-')}` has no rows")
    if not items or not isinstance(items[0], Mapping):
        if len(items) > 1 and all(map(_is_prose, items[:10])):
            raise FileNotFoundError(
                f"no file is named {checks.describe(items[0]).removeprefix('str ')}; texts go in "
                """files, or in a table such as [{"text": "The cat sat."}]"""
            )
        return [i if isinstance(i, Records) else str(as_path(name, i, _ALLOWED)) for i in items]
    found = Records(f"the table in `{name.lstrip('-')}`")
    found.rows = []
    for number, item in enumerate(items, 1):
        try:
            if not isinstance(item, Mapping):
                raise ValueError(f"not a dict, but {checks.describe(item)}")
            found.rows.append(plain(item))
        except ValueError as error:
            raise ValueError(f"{found}, row {number}: {error}") from None
    return [found]


def _is_prose(item: object) -> bool:
    return isinstance(item, str) and " " in item and not os.path.exists(item)


def _rows_of(name: str, value: Any) -> Iterable[Any]:
    """By their methods, so that none of these libraries is imported."""
    rows: Iterable[Any] = value
    if hasattr(type(value), "itertuples"):  # pandas and Dask
        if len(set(columns := list(map(str, value.columns)))) < len(columns):
            raise ValueError(f"{name} repeats a column's name among {listing(columns)}; rename one")
        tuples = value.itertuples(index=False, name=None)
        rows = (dict(zip(columns, row, strict=True)) for row in tuples)
    elif hasattr(type(value), "iter_rows"):  # Polars
        rows = value.iter_rows(named=True)
    elif hasattr(type(value), "to_pylist"):  # Arrow
        rows = value.to_pylist()
    return rows


def plain(value: Any, depth: int = 0) -> Any:
    """As JSON could hold it, so that a row means the same from any source."""
    if value is None or isinstance(value, str | int):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(f"a value is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, float | np.floating):
        return None if math.isnan(value) else float(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, bytes):
        try:
            return value.decode()  # older writers of Parquet do not mark text as such
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, Decimal):
        return Number(value) if value.is_finite() else None
    if hasattr(value, "tolist"):  # arrays and tensors, and their numbers
        return plain(value.tolist(), depth + 1)
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)
