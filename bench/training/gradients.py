"""How far each type's gradient is from float32's, beside that of PyTorch's autocast."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import click
import numpy as np

from bench import options, runtimes, targets, texts
from bench.report import Report, progress
from bench.tables import Figure, Row
from gptkern import Trainer, load_tokenizer

ROWS, LENGTH = 2, 128
AUTOCAST = "PyTorch's bfloat16"

Gradient = Mapping[str, np.ndarray]


def distance(exact: Gradient, found: Gradient) -> float:
    """Over the exact one's length, with all the weights as one vector."""
    error = sum(np.square(found[name] - exact[name]).sum(dtype=float) for name in exact)
    return math.sqrt(error / sum(np.square(part).sum(dtype=float) for part in exact.values()))


def _batch(model: str, path: Path) -> np.ndarray:
    count = ROWS * (LENGTH + 1)
    if len(ids := load_tokenizer(model).encode(texts.read(path))) < count:
        raise click.ClickException(f"{path} has fewer than {count} tokens")
    return np.array(ids[:count], np.int64).reshape(ROWS, -1)


def _ours(model: str, dtype: str, threads: int, batches: list[np.ndarray]) -> Iterator[Gradient]:
    trainer = Trainer(model, dtype=dtype, threads=threads)
    for ids in batches:
        yield trainer.gradients(ids[:, :-1], ids[:, 1:])[1]


@options.subcommand(
    click.argument("files", nargs=-1, required=True, type=options.FILE),
    options.threads,
    options.model,
)
def gradients(report: Report, files: tuple[Path, ...], threads: int, model: str) -> None:
    """Each type's whole gradient against float32's, on the first 2 x 128 tokens of FILES."""
    batches = [_batch(model, path) for path in files]
    if runtimes.missing(("torch", "transformers")):
        raise click.UsageError("install torch and transformers")
    from bench.training import pytorch

    report.uses("torch", "transformers")
    sides = {dtype: _ours(model, dtype, threads, batches) for dtype in options.DTYPES}
    for dtype in ("bfloat16", "float32"):  # The second shows that both sides do the same work.
        sides[f"PyTorch's {dtype}"] = pytorch.gradients(model, dtype, threads, batches)
    exact, found = list(sides.pop("float32")), {}
    for name, side in sides.items():
        progress(f"Finding gradients: {name}")
        found[name] = [distance(*pair) for pair in zip(exact, side, strict=True)]
    rows: list[Row] = []
    for n, path in enumerate(files):
        most = {"int16": targets.INT16_GRADIENT, "int8": found[AUTOCAST][n]}
        cells = {name: Figure(found[name][n], "{:.3%}", at_most=most.get(name)) for name in found}
        rows.append({"Text": path.name, **cells})
    report.table("The gradient's distance from float32's", rows)
