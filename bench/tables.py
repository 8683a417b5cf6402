"""Figures beside their targets, and Markdown tables of them, which also read well in a terminal."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

RATE, SHARE, RATIO, SECONDS = "{:,.0f}", "{:.0%}", "{:.2f}x", "{:.2f}"


@dataclass(frozen=True)
class Figure:
    value: float
    form: str = RATE
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_least is not None:
            return bool(self.value >= self.at_least)
        return None if self.at_most is None else bool(self.value <= self.at_most)

    def as_json(self) -> dict[str, Any]:
        cell = {"value": float(self.value), "text": self.form.format(self.value)}
        if self.met is None:
            return cell
        sign, target = ("<=", self.at_most) if self.at_least is None else (">=", self.at_least)
        return cell | {"target": f"{sign} {self.form.format(target)}", "met": self.met}


Row = dict[str, str | Figure | None]


def verdicts(rows: Iterable[Row]) -> list[bool]:
    figures = (cell for row in rows for cell in row.values() if isinstance(cell, Figure))
    return [figure.met for figure in figures if figure.met is not None]


def escaped(text: str) -> str:
    visible = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return re.sub(r"[|\[*`]|<(?!= )", r"\\\g<0>", visible)


def _shown(cell: str | Mapping[str, Any] | None, targets: bool) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    if targets and "target" in cell:
        return f"{cell['text']} ({'met' if cell['met'] else 'MISSED'}: {cell['target']})"
    return cell["text"]


def markdown(rows: list[dict[str, Any]], *, targets: bool = True, aligned: bool = True) -> str:
    """Of rows as they are stored. Columns that are empty in every row are left out."""
    names = dict.fromkeys(name for row in rows for name in row)
    names = [name for name in names if any(row.get(name) for row in rows)]
    lines = [[escaped(name) for name in names]]
    lines += [[escaped(_shown(row.get(name), targets)) for name in names] for row in rows]
    widths = [max(map(len, column)) if aligned else 0 for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * max(3, width) for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
