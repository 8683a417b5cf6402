"""Plots of surprisal by word, and of a corpus's perplexities."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from gptkern._extras import extra
from gptkern._files import atomic
from gptkern._printable import printable
from gptkern._scoring.shading import colour
from gptkern._scoring.words import Word

with extra("plots", "a plot"):
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

MAX_PANELS = 8
PANEL_WORDS = 30
_LABEL_LENGTH = 16
_SUFFIXES = (".png", ".svg", ".pdf")
_LARGEST = 1e30  # leaves the axis room for its margins
_FINE_BINS = 240  # for each factor of ten


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"--plot must end in {', '.join(_SUFFIXES)}, not {path.name!r}")


def save(figure: Figure, path: Path) -> None:
    with atomic(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)


def by_word(texts: Sequence[Sequence[Word]]) -> Figure:
    """A panel for each of the first texts; a long text goes on in the next panel."""
    panels = [
        (number, start)
        for number, words in enumerate(texts, 1)
        for start in range(0, len(words), PANEL_WORDS)
    ]
    shown = [
        (n, start, texts[n - 1][start : start + PANEL_WORDS]) for n, start in panels[:MAX_PANELS]
    ]
    slots = max((len(words) for _, _, words in shown), default=1)
    size = (max(6.0, 1.2 + 0.4 * slots), 0.8 + 1.9 * max(len(shown), 1))
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(max(len(shown), 1), squeeze=False, sharey=True)[:, 0]
    for axes, (number, start, words) in zip(grid, shown, strict=False):
        places = range(len(words))
        bits = [word.surprisal for word in words]
        axes.bar(places, bits, color=list(map(colour, bits)), edgecolor="#555", linewidth=0.6)
        axes.plot(
            places,
            [word.surprisal_uncorrected for word in words],
            "k_",
            markersize=11,
            label="uncorrected",
        )
        labels = [_shorten(printable(word.word)) for word in words]
        axes.set_xticks(
            places, labels, parse_math=False, rotation=35, ha="right", rotation_mode="anchor"
        )
        axes.set(xlim=(-0.7, slots - 0.3), ylabel="bits")
        axes.set_title(f"Text {number}" + (", continued" if start else ""), loc="left", size=10)
        axes.spines[["top", "right"]].set_visible(False)
    n_shown, n_words = sum(len(words) for _, _, words in shown), sum(map(len, texts))
    part = f" (first {n_shown:,} of {n_words:,})" if n_shown < n_words else ""
    figure.suptitle(f"Surprisal by word{part}", x=0.02, ha="left")
    if shown:
        figure.legend(handles=grid[0].lines, loc="upper right", frameon=False)
    return figure


def _shorten(label: str) -> str:
    return label if len(label) <= _LABEL_LENGTH else label[: _LABEL_LENGTH - 1] + "\u2026"


def histogram(perplexities: Iterable[float], low: float = 0.0, high: float = math.inf) -> Figure:
    """On a logarithmic axis, with the filter's bounds. The values are counted, never held."""
    fine = Counter(
        math.floor(math.log10(min(value, _LARGEST)) * _FINE_BINS) for value in perplexities
    )
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.set(xscale="log", xlabel="perplexity", ylabel="documents")
    axes.spines[["top", "right"]].set_visible(False)
    total = sum(fine.values())
    axes.set_title(f"Perplexity of {total:,} document{'s' * (total != 1)}", loc="left")
    if fine:
        n_bins = min(60, 2 * math.isqrt(total))
        width = math.ceil((max(fine) + 1 - min(fine)) / n_bins)
        edges = 10.0 ** (np.arange(min(fine), max(fine) + width + 1, width) / _FINE_BINS)
        centres = 10.0 ** ((np.array(list(fine)) + 0.5) / _FINE_BINS)
        axes.hist(centres, list(edges), weights=list(fine.values()), color="#4878a8", ec="white")
    for name, bound, dashes in (("min", low, ":"), ("max", high, "--")):
        if 0 < bound < math.inf:
            axes.axvline(bound, color="#c0392b", linestyle=dashes, label=f"{name} {bound:g}")
            axes.legend(frameon=False)
    left, right = axes.get_xlim()
    if right / left < 1000:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
