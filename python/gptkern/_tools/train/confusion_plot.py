"""A picture of a classifier's confusion matrix."""

import numpy as np

from gptkern._base.extras import extra
from gptkern._base.printable import shortened
from gptkern._tools.train.confusion import Confusion, percent

with extra("plots", "a plot"):
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

_MOST_WITH_COUNTS, _MOST_WITH_NAMES = 20, 80


def draw(confusion: Confusion) -> Figure:
    """Shaded by each row's shares, so that a rare class shows as well as a common one."""
    counts, n = np.array(confusion.matrix()), len(confusion.labels)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = 4 + min(0.4 * n, 8)
    figure = Figure((side + 1.5, side), layout="compressed")
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, format=PercentFormatter(1), label="share of the right class's rows")
    axes.set(xlabel="predicted class", ylabel="right class")
    axes.set_title(
        f"Accuracy {percent(confusion.accuracy)}\n"
        f"Always guessing the commonest class: {percent(confusion.majority)}",
        fontsize="medium",
    )
    size = "medium" if n <= 10 else "small" if n <= 40 else "x-small"
    if n <= _MOST_WITH_NAMES:
        names = [shortened(label, 24) for label in confusion.labels]
        angle = 90 if n * max(map(len, names)) > 30 else 0
        axes.set_xticks(range(n), names, parse_math=False, fontsize=size, rotation=angle)
        axes.set_yticks(range(n), names, parse_math=False, fontsize=size)
    for (row, column), count in np.ndenumerate(counts) if n <= _MOST_WITH_COUNTS else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour, fontsize=size)
    return figure
