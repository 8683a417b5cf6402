"""A step's rows and its loss, from the caller's form to the engine's."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import arrays, checks
from gptkern._base.arrays import Floats, Ids, Shape
from gptkern._base.examples import IGNORED, Rows, checked_inputs, checked_targets, require_target
from gptkern._inference.rows import end_to_end
from gptkern.config import Config

LossFunction: TypeAlias = Callable[[Floats, int], tuple[ArrayLike, ArrayLike | None]]
LossWeights: TypeAlias = Iterable[ArrayLike]


@dataclass(frozen=True)
class Objective:
    rows: list[Ids]
    targets: list[Ids]  # under a function, they only mark the outputs that it gets
    loss: Floats | Callable[[Floats], tuple[float, Floats | None]] | None = None

    @property
    def batch(self) -> tuple[Ids, Ids, NDArray[np.int64]]:
        """The ids, their targets, and the lengths of the rows that are not empty."""
        ids, lengths = end_to_end(self.rows)
        return ids, end_to_end(self.targets)[0], lengths[lengths > 0]

    @property
    def n_targets(self) -> int:
        return sum(int(np.count_nonzero(row != IGNORED)) for row in self.targets)


def cross_entropy(config: Config, inputs: Rows, targets: Rows) -> Objective:
    if config.n_classes == 1:
        raise ValueError(
            "this model's head has one output, whose cross-entropy is always 0; "
            "pass loss=function in place of targets"
        )
    rows = checked_inputs(inputs, config.vocab_size, config.context_length)
    return Objective(rows, checked_targets(rows, targets, config.vocab_size, config.n_classes))


def choose(
    config: Config,
    inputs: Rows,
    targets: Rows | None,
    weights: LossWeights | None,
    function: LossFunction | None,
    *,
    learning: bool,
) -> Objective:
    if function is not None:
        if targets is not None or weights is not None:
            raise TypeError("loss= is the whole loss, so leave out targets and loss_weights")
        return _of_function(config, inputs, checks.function("loss", function), learning)
    if targets is None:
        raise TypeError("give targets, or a loss of your own as loss=function")
    plain = cross_entropy(config, inputs, targets)
    require_target(plain.targets)
    if weights is None:
        return plain
    return Objective(plain.rows, plain.targets, _spread(weights, plain.targets, config))


def finite(name: str, value: ArrayLike, shape: Shape, error: type[Exception]) -> Floats:
    """As contiguous float32. `error` is for NaN and infinity."""
    with np.errstate(over="ignore"):
        array = arrays.floats(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}; it should be {shape}")
    if not np.isfinite([array.min(initial=0), array.max(initial=0)]).all():
        raise error(f"{name} is not all finite in float32, so nothing was changed")
    return array


def _spread(weights: LossWeights, targets: list[Ids], config: Config) -> Floats:
    """A weight for each id."""
    given = checks.items("loss_weights", weights, "a list with a number, or a row, for each row")
    if len(given) != len(targets):
        raise ValueError(f"inputs has {len(targets)} rows, but loss_weights has {len(given)}")
    rows = []
    for index, (value, wanted) in enumerate(zip(given, targets, strict=True)):
        row = arrays.real(name := f"loss_weights[{index}]", value)
        if row.ndim and (config.n_classes or row.shape != wanted.shape):
            each = "" if config.n_classes else f", or one for each of its {len(wanted)} targets"
            raise ValueError(f"{name} has shape {row.shape}; it should be one number{each}")
        rows.append(finite(name, np.where(wanted == IGNORED, 0, row), wanted.shape, ValueError))
    return np.concatenate(rows)


def _of_function(config: Config, inputs: Rows, function: LossFunction, learning: bool) -> Objective:
    rows = checked_inputs(inputs, config.vocab_size, config.context_length)
    if not rows:
        raise ValueError("inputs has no rows, so there is no loss")
    marks = [np.full(len(row), IGNORED if config.n_classes else 0, np.int32) for row in rows]
    for index, row in enumerate(marks):
        if not len(row):
            raise ValueError(f"inputs[{index}] is empty, so it has no outputs for the loss")
        row[-1] = 0
    upcoming = enumerate(rows)

    def of_batch(logits: Floats) -> tuple[float, Floats | None]:
        """The engine's batches are whole rows, in order."""
        total, start, gradients = 0.0, 0, np.empty_like(logits) if learning else None
        while start < len(logits):
            index, row = next(upcoming)
            end = start + (1 if config.n_classes else len(row))
            outputs = logits[start] if config.n_classes else logits[start:end]
            loss, gradient = _call(function, outputs, index, learning)
            if end - start == len(logits):  # a long row's gradient is too large to copy
                return loss, None if gradient is None else gradient.reshape(logits.shape)
            if gradients is not None:
                gradients[start:end] = gradient
            total, start = total + loss, end
        return total, gradients

    return Objective(rows, marks, of_batch)


def _call(
    function: LossFunction, outputs: Floats, row: int, learning: bool
) -> tuple[float, Floats | None]:
    shape = outputs.shape
    result: Any = function(outputs, row)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(
            f"the loss function must return (loss, gradient), not {checks.describe(result)}"
        )
    loss = arrays.real(name := f"the loss of row {row}", result[0])
    if loss.size != 1:
        raise ValueError(f"{name} has shape {loss.shape}; it should be one number")
    finite(name, loss, loss.shape, FloatingPointError)
    if not learning:
        return float(loss.item()), None
    gradient = finite(f"the gradient of row {row}", result[1], shape, FloatingPointError)
    return float(loss.item()), gradient
