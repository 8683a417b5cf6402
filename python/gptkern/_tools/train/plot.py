"""The training and validation losses of a run."""

from collections.abc import Iterable

import numpy as np

from gptkern._base.extras import extra
from gptkern._tools.train.log import Line

with extra("plots", "a plot"):
    from matplotlib.figure import Figure

_MOST_POINTS = 100


def losses(lines: Iterable[Line]) -> Figure:
    """One step's loss is noisy, so in a long run each point is the mean of several."""
    points: dict[str, list[tuple[int, float]]] = {"train_loss": [], "valid_loss": []}
    for line in lines:
        for name in points.keys() & line.keys():
            points[name].append((line["step"], line[name]))
    train, valid = (np.array(some, float).reshape(-1, 2) for some in points.values())
    if not len(train):
        raise ValueError("the run's log is gone or empty, so there is nothing to plot")
    groups = np.array_split(train, min(len(train), _MOST_POINTS))
    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*np.transpose([group.mean(axis=0) for group in groups]), label="training")
    if len(valid):
        axes.plot(*valid.T, "o-", label="validation")
    axes.set(xlabel="step", ylabel="loss (nats)")
    axes.locator_params("x", integer=True)
    axes.legend(frameon=False)
    return figure
