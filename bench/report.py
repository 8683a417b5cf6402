"""One run of a subcommand: what it prints, and the section that it stores."""

from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click

from bench import results
from bench.tables import Row, escaped, markdown, verdicts


def progress(message: str) -> None:
    click.echo(message, err=True)


def description(section: dict[str, Any]) -> str:
    facts = {name: section[name] for name in ("date", "commit", "isa")}
    facts |= section["settings"] | section["versions"]
    shown = {k: ", ".join(map(str, v)) if isinstance(v, list) else v for k, v in facts.items()}
    return escaped("; ".join(f"{k}: {v}" for k, v in shown.items() if v not in (None, "")))


class Report:
    """Prints and stores each table as it arrives, so a stopped run keeps its results."""

    def __init__(self, path: Path, name: str, isa: str, settings: dict[str, Any]) -> None:
        self._path, self._name, self.settings = path, name, settings
        self.versions: dict[str, str] = {}
        self.notes: list[str] = []
        self.tables: dict[str, list[Row]] = {}
        self.samples: dict[str, Any] = {}  # single measurements, which only the file holds
        self._section = {
            "date": datetime.now(timezone.utc).date().isoformat(),
            "commit": results.commit(),
            "isa": isa,
            "finished": False,
            **{name: getattr(self, name) for name in ("settings", "versions", "notes")},
            **{name: getattr(self, name) for name in ("tables", "samples")},
        }
        results.store(path, {})  # A file that cannot be written should fail before the run.
        self._old = results.read(path)["sections"].get(name)

    def uses(self, *packages: str) -> None:
        self.versions.update({package: version(package) for package in packages})

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            click.echo(escaped(text) + "\n")

    def table(self, title: str, rows: list[Row]) -> None:
        if rows:
            self.tables[title] = rows
            click.echo(f"### {title}\n\n{markdown(results.as_stored(rows))}\n")
            self._store()

    def finish(self) -> bool:
        """Whether every target is met."""
        self._section["finished"] = True
        self._store()
        click.echo(f"{results.processor()}; {description(results.as_stored(self._section))}")
        if met := verdicts(row for rows in self.tables.values() for row in rows):
            click.echo(f"{sum(met)} of {len(met)} targets met.")
        return all(met)

    def _store(self) -> None:
        if self.tables:  # or else the last run's are worth more
            section = results.after(self._old, results.as_stored(self._section))
            results.store(self._path, {self._name: section})
