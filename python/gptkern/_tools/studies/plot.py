"""Plots of surprisal: by word, and the mean of each condition by region."""

import math
from collections.abc import Mapping, Sequence

from gptkern import Word
from gptkern._base.extras import extra
from gptkern._base.printable import shortened
from gptkern._base.shading import colour
from gptkern._tools.studies.conditions import Mean, RegionPosition

with extra("plots", "a plot"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.text import Text

MAX_PANELS = 8
PANEL_WORDS = 30
MAX_REGIONS = 40
_LABEL_LENGTH = 16
_NAME_LENGTH = 48
_MARKERS = "os^DvPX"  # seven against ten colours, so that no two conditions look the same


def by_word(texts: Sequence[Sequence[Word]], names: Sequence[str] = (), model: str = "") -> Figure:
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
    size = (max(6.0, 1.2 + 0.4 * slots), 1.0 + 1.9 * max(len(shown), 1))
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
        _label_places(axes, [word.word for word in words], slanted=True)
        axes.set(xlim=(-0.7, slots - 0.3), ylabel="bits")
        title = f"Text {number}" + (", continued" if start else "")
        if names and names[number - 1]:
            title += f" ({shortened(names[number - 1], _NAME_LENGTH)})"
        _as_typed(axes.set_title(title, loc="left", size=10))
    n_shown, n_words = sum(len(words) for _, _, words in shown), sum(map(len, texts))
    part = f" (first {n_shown:,} of {n_words:,})" if n_shown < n_words else ""
    _head(figure, f"Surprisal by word{part}", model)
    if shown:
        figure.legend(handles=grid[0].lines, loc="upper right", frameon=False)
    return figure


def by_region(
    means: Mapping[str, Mapping[RegionPosition, Mean]], unit: str, legend_title: str, model: str
) -> Figure:
    """A line for each condition, with bars of one standard error. `unit` is what a place is."""
    places = sorted({place for line in means.values() for place in line})
    shown = places[:MAX_REGIONS]
    names = [shortened(name, _NAME_LENGTH) for name in (legend_title, *means)]
    width = max(5.5, 1.0 + 0.3 * len(shown)) + 0.7 + 0.08 * max(map(len, names))
    figure = Figure(figsize=(width, max(4.2, 1.4 + 0.23 * len(means))), layout="constrained")
    axes = figure.subplots()
    nothing = Mean(math.nan, math.nan)  # breaks the line where a condition lacks a region
    for index, line in enumerate(means.values()):
        # Conditions agree until their words differ, and would hide each other there.
        shift = (index - (len(means) - 1) / 2) * min(0.06, 0.5 / len(means))
        bits, errors = zip(*(line.get(place, nothing) for place in shown), strict=True)
        marker = _MARKERS[index % len(_MARKERS)]
        axes.errorbar(
            [x + shift for x in range(len(shown))], bits, errors, fmt=f"-{marker}", capsize=3
        )
    crowded = len(shown) * max((len(place.name) for place in shown), default=0) > 56
    _label_places(axes, [place.name for place in shown], slanted=crowded and unit == "region")
    axes.set(xlim=(-0.5, max(len(shown), 1) - 0.5), xlabel=unit)
    axes.set_ylabel("surprisal in bits\n(mean \xb1 standard error)")
    axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    # matplotlib would drop a name that begins with an underscore, so the names come afterwards.
    legend = axes.legend(
        axes.containers,
        ["name"] * len(means),
        title=names[0],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        alignment="left",
        frameon=False,
    )
    for text, name in zip([legend.get_title(), *legend.get_texts()], names, strict=True):
        _as_typed(text).set_text(name)
    part = f" (first {len(shown):,} of {len(places):,})" if len(shown) < len(places) else ""
    _head(figure, f"Mean surprisal by {unit}{part}", model)
    return figure


def _head(figure: Figure, title: str, model: str) -> None:
    lines = filter(None, [title, shortened(model, _NAME_LENGTH)])
    _as_typed(figure.suptitle("\n".join(lines), x=0.02, ha="left", size=11))


def _label_places(axes: Axes, labels: Sequence[str], *, slanted: bool) -> None:
    axes.set_xticks(range(len(labels)), [shortened(label, _LABEL_LENGTH) for label in labels])
    for label in map(_as_typed, axes.get_xticklabels()):
        if slanted:
            label.set(rotation=35, ha="right", rotation_mode="anchor")
    axes.spines[["top", "right"]].set_visible(False)


def _as_typed(text: Text) -> Text:
    """Words are no formulas, whatever the user's settings."""
    text.set(parse_math=False, usetex=False)
    return text
