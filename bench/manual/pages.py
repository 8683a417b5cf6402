"""Fills in a page between `<!-- results: FILE VIEW -->` and `<!-- end -->`."""

import re
from pathlib import Path

import click

from bench import results
from bench.manual.source import Source
from bench.manual.views import VIEWS
from bench.tables import markdown
from bench.worker import CHECKOUT

PAGES = (CHECKOUT / "README.md", CHECKOUT / "docs/performance.md")
_PLACE = re.compile(r"(<!-- results: (\S+) (\S+) -->\n).*?(<!-- end -->)", re.S)


def filled_in(text: str, folder: Path = results.FOLDER) -> str:
    def table(place: re.Match[str]) -> str:
        start, file, view, end = place.groups()
        if view not in VIEWS:
            raise click.ClickException(f"{view!r} is not one of the views: {', '.join(VIEWS)}")
        source = Source(results.read(folder / f"{file}.json"))
        rows = markdown(VIEWS[view](source), targets=False, aligned=False)
        return f"{start}{rows}\n\n<sub>{source.caption()}</sub>\n{end}"

    return _PLACE.sub(table, text)


@click.command()
def manual() -> None:
    """Rewrite the tables of README.md and docs/performance.md from the stored results."""
    for page in PAGES:
        page.write_bytes(filled_in(page.read_text("utf-8")).encode())
