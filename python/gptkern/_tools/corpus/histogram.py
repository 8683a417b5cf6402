"""A plot of a corpus's perplexities."""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from gptkern._base.extras import extra

with extra("plots", "a plot"):
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

_LARGEST = 1e30  # leaves the axis room for its margins
_FINE_BINS = 240  # for each factor of ten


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
    left, right = axes.get_xlim()
    reach = max(right / left, 2)
    for name, bound, dashes in (("min", low, ":"), ("max", high, "--")):
        if 0 < bound < math.inf:
            # A far bound would squeeze the documents into a corner, between two labels.
            if not fine or left / reach <= bound <= right * reach:
                axes.axvline(bound, color="#c0392b", linestyle=dashes, label=f"{name} {bound:g}")
            else:
                axes.plot([], [], linestyle="none", label=f"{name} {bound:g}, off the axis")
            axes.legend(frameon=False)
    left, right = axes.get_xlim()
    if right / left < 10:  # which may hold no 1, 2 or 5 times a power of ten
        axes.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))
    elif right / left < 1000:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
