"""Results as Markdown tables, which also read well in a terminal, and as JSON."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

RATE, SHARE, RATIO = "{:,.0f}", "{:.0%}", "{:.2f}x"


@dataclass(frozen=True)
class Figure:
    value: float
    form: str = RATE
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    def __str__(self) -> str:
        text = self.form.format(self.value)
        if self.met is None:
            return text
        sign, target = ("<=", self.at_most) if self.at_least is None else (">=", self.at_least)
        return f"{text} ({'met' if self.met else 'MISSED'}: {sign} {self.form.format(target)})"

    def as_json(self) -> float | dict[str, Any]:
        if self.met is None:
            return self.value
        bound = {"at_most": self.at_most} if self.at_least is None else {"at_least": self.at_least}
        return {"value": self.value, **bound, "met": self.met}


Row = dict[str, str | Figure | None]


def _escaped(cell: str | Figure | None) -> str:
    if not isinstance(cell, str):
        return str(cell or "")
    visible = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in cell)
    return re.sub(r"[|<\[*`]", r"\\\g<0>", visible)


def markdown(rows: list[Row]) -> str:
    """Columns that are empty in every row are left out."""
    names = dict.fromkeys(name for row in rows for name in row)
    names = [name for name in names if any(row.get(name) for row in rows)]
    lines = [[_escaped(name) for name in names]]
    lines += [[_escaped(row.get(name)) for name in names] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def progress(message: str) -> None:
    click.echo(message, err=True)


@dataclass
class Report:
    """Prints each table as it arrives and rewrites the JSON, so a stopped run keeps its results."""

    path: Path | None
    setup: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    tables: dict[str, list[Row]] = field(default_factory=dict)
    samples: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._save()  # A path that cannot be written should fail before the run.
        described = "; ".join(f"{name}: {value}" for name, value in self.setup.items())
        click.echo(_escaped(described) + "\n")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            click.echo(_escaped(text) + "\n")

    def table(self, title: str, rows: list[Row]) -> None:
        if rows:
            self.tables[title] = rows
            click.echo(f"### {title}\n\n{markdown(rows)}\n")
            self._save()

    def add_samples(self, samples: dict[str, Any]) -> None:
        """Single measurements, which only the JSON holds."""
        self.samples |= samples
        self._save()

    def finish(self) -> None:
        cells = [cell for rows in self.tables.values() for row in rows for cell in row.values()]
        verdicts = [cell.met for cell in cells if isinstance(cell, Figure) and cell.met is not None]
        if verdicts:
            click.echo(f"{sum(verdicts)} of {len(verdicts)} targets met.")
        self._save()

    def as_json(self) -> dict[str, Any]:
        content = {name: getattr(self, name) for name in ("setup", "notes", "tables", "samples")}
        return json.loads(json.dumps(content, default=Figure.as_json))

    def _save(self) -> None:
        if self.path is None:
            return
        draft = self.path.with_name(self.path.name + ".part")
        try:
            draft.write_text(json.dumps(self.as_json(), indent=1) + "\n")
            draft.replace(self.path)
        except OSError as error:
            raise click.FileError(str(self.path), error.strerror) from error
