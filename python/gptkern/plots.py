"""Pictures of a `Trace`. Each function returns a matplotlib Figure; they need the extra `plots`."""

import math
from typing import Any

import numpy as np

from gptkern import ops
from gptkern._base import checks
from gptkern._base.extras import extra
from gptkern._base.printable import shortened
from gptkern._inference.inspection.trace import Trace
from gptkern._inference.loaded import parts
from gptkern.model import GPT2

with extra("plots", "a plot"):
    from matplotlib.figure import Figure

__all__ = ["attention", "logit_lens"]

_MAX_LABELS = 40
_LABEL_LENGTH = 12
# Tokens are no formulas, even where the user's settings send all text through LaTeX.
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def attention(trace: Trace, layer: int, head: int | None = None) -> Figure:
    """One head's weights, or a grid of all the heads of a layer. Both index as lists do."""
    checks.instance("trace", trace, Trace)
    n_layers, n_heads, n_tokens, _ = trace.attention.shape
    layer = checks.integer("layer", layer, -n_layers, n_layers - 1) % n_layers
    heads = list(range(n_heads))
    if head is not None:
        heads = [heads[checks.integer("head", head, -n_heads, n_heads - 1)]]
    n_columns = math.ceil(math.sqrt(len(heads)))
    n_rows = math.ceil(len(heads) / n_columns)
    ticks = range(0, n_tokens, math.ceil(n_tokens / (_MAX_LABELS if head is not None else 20)))
    labels = [_label(trace.tokens[position]) for position in ticks]
    side = max(0.16 * len(ticks), 4 / n_columns, 1.6)

    figure = Figure((side * n_columns + 2.2, (side + 0.3) * n_rows + 1.5), layout="compressed")
    grid = figure.subplots(n_rows, n_columns, squeeze=False).ravel()
    for unused in grid[len(heads) :]:
        unused.remove()
    future = ~np.tri(n_tokens, dtype=bool)
    for place, (axes, number) in enumerate(zip(grid, heads, strict=False)):
        weights = np.where(future, np.nan, trace.attention[layer, number])
        image = axes.imshow(weights, cmap="Blues", vmin=0, vmax=1)
        axes.set_title(f"head {number}", size=10)
        lowest, leftmost = place + n_columns >= len(heads), place % n_columns == 0
        axes.set_xticks(ticks, labels, rotation=90, size=8, **_LITERAL)
        axes.set_yticks(ticks, labels, size=8, **_LITERAL)
        axes.tick_params(length=0, labelbottom=lowest, labelleft=leftmost)
    figure.colorbar(image, ax=grid[: len(heads)], label="weight", shrink=0.6)
    figure.suptitle(f"Attention in layer {layer}")
    figure.supxlabel("attended token", size=10)
    figure.supylabel("attending token", size=10)
    return figure


def logit_lens(model: GPT2, trace: Trace, *, last: int = 16) -> Figure:
    """The token that each layer would predict after each of the `last` tokens, by probability."""
    checks.instance("model", model, GPT2)
    checks.instance("trace", trace, Trace)
    network, codec = parts(model)
    network.require_language_head("predict tokens")
    last = checks.integer("last", last, 1, _MAX_LABELS)
    hidden, tokens = trace.hidden[:, -last:], trace.tokens[-last:]
    likeliest, probabilities = [], []
    for states in hidden:  # a layer at a time: each has a vocabulary of logits for every token
        logits = model.logit_lens(states)
        likeliest.append(codec.labels(logits.argmax(axis=1)))
        probabilities.append(ops.softmax(logits, threads=model.threads).max(axis=1))

    size = (max(2.4 + 0.95 * len(tokens), 6), 1.6 + 0.3 * len(hidden))
    figure = Figure(size, layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(probabilities, cmap="Blues", vmin=0, vmax=1, aspect="auto", origin="lower")
    for (row, column), probability in np.ndenumerate(probabilities):
        colour = "white" if probability > 0.6 else "black"
        label = _label(likeliest[row][column])
        axes.text(column, row, label, ha="center", va="center", size=8, c=colour, **_LITERAL)
    depths = ["embeddings", *(f"layer {layer}" for layer in range(len(hidden) - 1))]
    axes.set_xticks(range(len(tokens)), list(map(_label, tokens)), size=9, **_LITERAL)
    axes.set_yticks(range(len(hidden)), depths, size=9)
    axes.tick_params(length=0)
    axes.set(xlabel="input token", title="Logit lens: the likeliest next token")
    figure.colorbar(image, label="probability")
    return figure


def _label(token: str) -> str:
    return shortened(token if token.strip() else repr(token), _LABEL_LENGTH)
