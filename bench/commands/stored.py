"""Stored results as tables, and the race's as a picture."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from bench import results
from bench.report import description
from bench.tables import escaped, markdown


def _section(stored: dict[str, Any], name: str) -> dict[str, Any]:
    if name not in stored["sections"]:
        held = ", ".join(stored["sections"]) or "none"
        raise click.ClickException(f"no results of {name!r} are stored; the file has {held}")
    return stored["sections"][name]


@click.command()
@click.argument("subcommands", nargs=-1)
@click.option("--targets", is_flag=True, help="Show each target beside its figure.")
@results.option
def tables(subcommands: tuple[str, ...], targets: bool, results_file: Path) -> None:
    """Print stored results as Markdown: all, or those of the SUBCOMMANDS named."""
    stored = results.read(results_file)
    sections = {name: _section(stored, name) for name in subcommands or stored["sections"]}
    click.echo(f"# {escaped(stored['processor'])}")
    for name, section in sections.items():
        click.echo(f"\n## {escaped(name)}")
        for run in results.runs_in(section):
            click.echo(f"\n{description(run)}")
            for note in run["notes"] + ([] if run["finished"] else ["The run stopped early."]):
                click.echo(f"\n{escaped(note)}")
            for title, rows in run["tables"].items():
                click.echo(f"\n### {escaped(title)}\n")
                click.echo(markdown(rows, targets=targets, aligned=False))


@click.command()
@click.argument("picture", type=click.Path(dir_okay=False, path_type=Path))
@results.option
def plot(picture: Path, results_file: Path) -> None:
    """Draw the stored race's speed against its KL into PICTURE (.svg, .png or .pdf)."""
    if not find_spec("matplotlib"):
        raise click.ClickException("the plot needs matplotlib")
    from bench.race.plot import draw

    stored = results.read(results_file)
    draw(_section(stored, "race"), stored["processor"], picture)
