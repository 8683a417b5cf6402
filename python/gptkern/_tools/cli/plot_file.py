"""The file that --plot names."""

import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gptkern._base.extras import extra
from gptkern._base.files import atomic, check_destinations
from gptkern._tools.cli.arguments import PATH

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".svg", ".pdf")


def plot_flag(meaning: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """It finds out before the work if no plot could be drawn."""

    def check(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
        return path and drawable(path)

    return click.option("--plot", type=PATH, metavar="IMAGE", callback=check, help=meaning)


def drawable(path: Path) -> Path:
    with extra("plots", "a plot"):
        import matplotlib  # noqa: F401
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"--plot must end in {', '.join(_SUFFIXES)}, not {path.name!r}")
    return path


def check_beside(path: Path, folder: Path, inputs: Iterable[Path]) -> None:
    """For a command that makes a folder, in which the plot may go."""
    if path.resolve() in (folder.resolve(), *folder.resolve().parents):
        raise ValueError(f"--plot {path} is the output's folder; give it a file of its own")
    if folder.exists() or path.parent.resolve() != folder.resolve():
        check_destinations([path], inputs)


def save(figure: "Figure", path: Path) -> None:
    with atomic(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
