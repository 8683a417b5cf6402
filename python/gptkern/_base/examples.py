"""Checks a training step's inputs and targets."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import checks
from gptkern._base.arrays import Ids

IGNORED = -100  # a target that counts for nothing, as in PyTorch

Rows: TypeAlias = Iterable[ArrayLike] | NDArray[np.integer]


def checked_examples(
    inputs: Rows, targets: Rows, vocab_size: int, context_length: int, n_classes: int | None
) -> tuple[list[Ids], list[Ids]]:
    """The rows that are not empty, with a target for each token. A class is at the last one."""
    rows = checked_inputs(inputs, vocab_size, context_length)
    wanted = checked_targets(rows, targets, vocab_size, n_classes)
    require_target(wanted)
    return [row for row in rows if len(row)], [row for row in wanted if len(row)]


def checked_inputs(inputs: Rows, vocab_size: int, context_length: int) -> list[Ids]:
    rows = checks.token_rows("inputs", inputs, vocab_size)
    for index, row in enumerate(rows):
        checks.require_fit(f"inputs[{index}]", len(row), context_length)
    return rows


def checked_targets(
    rows: list[Ids], targets: Rows, vocab_size: int, n_classes: int | None
) -> list[Ids]:
    if n_classes is None:
        return _next_tokens(rows, targets, vocab_size)
    return _classes(rows, targets, n_classes)


def require_target(targets: list[Ids]) -> None:
    if not any((row != IGNORED).any() for row in targets):
        raise ValueError(f"there is no target other than {IGNORED}, so there is no loss")


def _next_tokens(rows: list[Ids], targets: Rows, vocab_size: int) -> list[Ids]:
    wanted = checks.token_rows("targets", targets, vocab_size, IGNORED)
    if len(wanted) != len(rows):
        raise ValueError(f"inputs has {len(rows)} rows, but targets has {len(wanted)}")
    for index, (row, following) in enumerate(zip(rows, wanted, strict=True)):
        if len(row) != len(following):
            raise ValueError(
                f"inputs[{index}] has {len(row)} ids, but targets[{index}] has {len(following)}; "
                f"each id needs the one that follows it, or {IGNORED}"
            )
    return wanted


def _classes(rows: list[Ids], targets: Rows, n_classes: int) -> list[Ids]:
    classes = checks.token_ids("targets", targets, n_classes, IGNORED)
    if classes.shape != (len(rows),):
        raise ValueError(
            f"targets has shape {classes.shape}, but with a class head it has one class for each "
            f"row of inputs, so it should be ({len(rows)},)"
        )
    wanted = [np.full(len(row), IGNORED, np.int32) for row in rows]
    for index, row in enumerate(wanted):
        if not len(row):
            raise ValueError(f"inputs[{index}] is empty, so it has no last token for its class")
        row[-1] = classes[index]
    return wanted
