"""The file that --plot names. Importing this finds out early if matplotlib is missing."""

import warnings
from pathlib import Path

from gptkern._base.extras import extra
from gptkern._base.files import atomic

with extra("plots", "a plot"):
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".svg", ".pdf")


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"--plot must end in {', '.join(_SUFFIXES)}, not {path.name!r}")


def save(figure: Figure, path: Path) -> None:
    with atomic(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
