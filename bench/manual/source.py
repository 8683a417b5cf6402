"""One processor's stored tables, and the caption of those that were read."""

from typing import Any

import click

from bench import results
from bench.tables import escaped

StoredRow = dict[str, Any]


class Source:
    def __init__(self, stored: dict[str, Any]) -> None:
        self._stored = stored
        self._used: list[tuple[str, dict[str, Any]]] = []

    def rows(self, subcommand: str, title: str) -> list[StoredRow]:
        """Of the latest whole run that made this table."""
        section = self._stored["sections"].get(subcommand)
        for run in results.runs_in(section) if section else []:
            if run["finished"] and title in run["tables"]:
                self._used.append((subcommand, run))
                return run["tables"][title]
        raise click.ClickException(f"no finished run of {subcommand} has stored {title!r}")

    def caption(self) -> str:
        """With every instruction set and commit, so that a table cannot mix them unseen."""
        facts = [(run["isa"], name, run["commit"] or "unknown") for name, run in self._used]
        isas, names, commits = (", ".join(dict.fromkeys(one)) for one in zip(*facts, strict=True))
        return escaped(f"{self._stored['processor']} ({isas}); bench {names} at commit {commits}.")
