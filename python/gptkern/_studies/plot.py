"""A plot of surprisal by word."""

from collections.abc import Sequence

from gptkern._base.extras import extra
from gptkern._base.printable import printable
from gptkern._scoring.shading import colour
from gptkern._scoring.words import Word

with extra("plots", "a plot"):
    from matplotlib.figure import Figure

MAX_PANELS = 8
PANEL_WORDS = 30
_LABEL_LENGTH = 16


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
        axes.set_xticks(places, labels, rotation=35, ha="right", rotation_mode="anchor")
        for label in axes.get_xticklabels():  # words are no formulas, whatever the user's settings
            label.set(parse_math=False, usetex=False)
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
