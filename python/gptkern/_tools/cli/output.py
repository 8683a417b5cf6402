"""What commands print. Text from users and models never reaches a terminal as control codes."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import click

from gptkern import Perplexity
from gptkern._base.batches import by_size
from gptkern._base.printable import printable

TOTALS = ("n_tokens", "loss", "perplexity", "bits_per_byte")

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def write(text: str) -> None:
    print(text, end="", flush=True)


def print_note(message: str) -> None:
    """Tells the user something beside the result."""
    print(printable(message), file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def totals_of(text: Perplexity) -> dict[str, float | None]:
    """The columns that `perplexity` and `corpus` give a text. Without tokens it has no means."""
    means = {name: getattr(text, name) if text.n_tokens else None for name in TOTALS[1:]}
    return {"n_tokens": text.n_tokens, **means}


def print_json(value: Any) -> None:
    pieces = json.JSONEncoder(indent=2, allow_nan=False).iterencode(_finite(value))
    for some in by_size(pieces, len, 2**16):  # all at once, they would double the peak of memory
        write("".join(some))
    write("\n")


def print_json_line(value: Any) -> None:
    write(json.dumps(_finite(value), allow_nan=False) + "\n")


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they become null."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_table(
    columns: Mapping[str, Literal["left", "right"]], rows: Iterable[Sequence[object]]
) -> None:
    """One line for each row, never wrapped or cut, so that it also suits grep and head."""
    from rich.cells import cell_len

    lines = [[printable(str(cell)) for cell in row] for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for cell, width, side in zip(line, widths, columns.values(), strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if side == "left" else padding + cell)
        print("  ".join(cells).rstrip())


def print_facts(facts: Mapping[str, object]) -> None:
    """Names and values, in two columns."""
    width = max(map(len, facts))
    write("".join(f"{name:{width}}  {printable(str(value))}\n" for name, value in facts.items()))


@contextmanager
def progress(description: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """A bar on standard error, if that is a terminal.

    Yields a function that advances it, and may set its `completed`, `total` or `description`.
    """
    if not sys.stderr.isatty():
        yield lambda amount=0, **changes: None
        return
    from rich import progress as bar
    from rich.console import Console

    with bar.Progress(
        bar.TextColumn("{task.description}", markup=False),
        bar.BarColumn(),
        bar.TaskProgressColumn(),
        bar.TimeRemainingColumn(),
        bar.TextColumn("left"),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,  # drawing takes a core from the kernels
        speed_estimate_period=600,
    ) as bars:
        task = bars.add_task(description, total=total, completed=done)
        yield lambda amount=0, **changes: bars.update(task, advance=amount, **changes)
