"""Draws a race's speed against its KL, one panel for each job."""

import math
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

TITLES = {
    "decode": "Decode 128 tokens",
    "undrafted": "The same without drafts",
    "batch": "Decode a batch of 16",
    "prompt": "Read a prompt of 512",
    "score": "Score 1,024 tokens",
    "sentences": "Score 256 sentences",
}
COLOURS = {
    "gptkern": "#d55e00",
    "transformers": "#666666",
    "llama.cpp": "#0072b2",
    "ctranslate2": "#009e73",
    "onnxruntime": "#cc79a7",
    "openvino": "#56b4e9",
}
MARKERS = {
    "float32": "o",
    "float32-tuned": "h",
    "int16": "*",
    "float16": "D",
    "bfloat16": "s",
    "int8": "^",
    "int8-blocks": "v",
    "Q8_0": "v",
    "int8-body": "P",
    "Q8_0-body": "P",
    "Q4_0": "X",
}
# Below this, KL is float32's own rounding, and the order of runtimes means nothing.
SMALLEST_KL = 1e-7


def _panel(axes: Axes, job: str, rows: list[dict[str, Any]]) -> None:
    points = [(max(row["KL"], SMALLEST_KL), row[job], row) for row in rows if job in row]
    for kl, rate, row in points:
        ours, colour = row["Runtime"] == "gptkern", COLOURS[row["Runtime"]]
        style = {"color": colour, "marker": MARKERS[row["Type"]], "edgecolors": "white"}
        size = (100 if ours else 55) * (2.5 if style["marker"] == "*" else 1)  # a star looks small
        axes.scatter(kl, rate, s=size, linewidths=0.6, zorder=3 + ours, **style)
    line = [(kl, rate) for kl, rate, row in points if row["Runtime"] == "gptkern"]
    axes.plot(*zip(*sorted(line), strict=True), color=COLOURS["gptkern"], linewidth=1.5)
    axes.set(xscale="log", xlim=(SMALLEST_KL / 4, 20), xlabel="KL from exact answers, nats")
    axes.set(ylim=(0, 1.1 * max(rate for _, rate, _ in points)), ylabel="Tokens a second")
    axes.set_xticks([SMALLEST_KL, 1e-5, 1e-3, 0.1, 10], ["≤ 1e-7", "1e-5", "0.001", "0.1", "10"])
    axes.minorticks_off()
    axes.set_title(TITLES[job], loc="left", fontweight="bold", fontsize=11)
    axes.grid(color="#e8e8e8")
    axes.spines[["top", "right"]].set_visible(False)


def _key(figure: Figure, rows: list[dict[str, Any]]) -> None:
    shapes: dict[str, list[str]] = {}
    for dtype in (dtype for dtype in MARKERS if any(row["Type"] == dtype for row in rows)):
        shapes.setdefault(MARKERS[dtype], []).append(dtype)
    names = dict.fromkeys(row["Runtime"] for row in rows)
    runtimes = [Line2D([], [], color=COLOURS[name], linewidth=6, label=name) for name in names]
    dtypes = [
        Line2D([], [], color="black", marker=marker, linestyle="", label=", ".join(labels))
        for marker, labels in shapes.items()
    ]
    figure.legend(
        handles=runtimes + dtypes, loc="outside right center", frameon=False, handlelength=1
    )


def draw(section: dict[str, Any], processor: str, path: Path) -> None:
    rows = [
        {name: cell["value"] if isinstance(cell, dict) else cell for name, cell in row.items()}
        for row in section["tables"]["Tokens a second"]
    ]
    jobs = [job for job in TITLES if any(job in row for row in rows)]
    columns = min(3, len(jobs))
    lines = math.ceil(len(jobs) / columns)
    figure = Figure(figsize=(3.6 * columns + 2, 3.3 * lines + 0.4), layout="constrained")
    for place, job in enumerate(jobs, 1):
        _panel(figure.add_subplot(lines, columns, place), job, rows)
    _key(figure, rows)
    title = "{model} on {threads} threads of {processor}\nUp is faster, left is more exact"
    figure.suptitle(
        title.format(processor=processor, **section["settings"]), parse_math=False, wrap=True
    )
    figure.savefig(path, dpi=130, facecolor="white")
