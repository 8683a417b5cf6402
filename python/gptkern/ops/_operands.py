"""Checks that a kernel's arrays fit each other. Each error names the kernel and both shapes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import arrays, checks
from gptkern._base.arrays import Floats, Output, Shape


@dataclass(frozen=True)
class Attention:
    """The arguments that attention and its backward kernel share."""

    qkv: tuple[Floats, Floats, Floats]
    options: tuple[bool, NDArray[np.bool_] | None, NDArray[np.int64] | None, float]

    @classmethod
    def checked(
        cls,
        operation: str,
        q: ArrayLike,
        k: ArrayLike,
        v: ArrayLike,
        causal: bool,
        mask: ArrayLike | None,
        scale: float | None,
    ) -> "Attention":
        causal = checks.flag(f"{operation}: causal", causal)
        q = arrays.floats(f"{operation}: q", q, axes=2)
        k = arrays.floats(f"{operation}: k", k, axes=2)
        keys, head_dim = k.shape[-2], q.shape[-1]
        if k.shape != (*q.shape[:-2], keys, head_dim):
            raise misfit(operation, "q", q.shape, "k", k.shape, (*q.shape[:-2], keys, head_dim))
        v = like(operation, "v", v, "k", k.shape)
        if scale is None:
            scale = 1 / math.sqrt(max(head_dim, 1))
        scale = checks.number(f"{operation}: scale", scale)
        masks = index = None
        if mask is not None:
            masks, index = arrays.distinct_masks(f"{operation}: mask", mask, (*q.shape[:-1], keys))
        return cls((q, k, v), (causal, masks, index, scale))


def gelu_form(operation: str, approximate: str) -> str:
    """The engine's name for it."""
    approximate = checks.choice(f"{operation}: approximate", approximate, ("tanh", "none"))
    return "gelu_tanh" if approximate == "tanh" else "gelu"


def like(
    operation: str, name: str, value: ArrayLike, of: str, shape: Shape, wanted: Shape | None = None
) -> Floats:
    """An array with the shape of another, or with one that follows from that."""
    array = arrays.floats(f"{operation}: {name}", value)
    wanted = shape if wanted is None else wanted
    if array.shape != wanted:
        raise misfit(operation, of, shape, name, array.shape, wanted)
    return array


def per_column(operation: str, name: str, value: ArrayLike, of: str, shape: Shape) -> Floats:
    return like(operation, name, value, of, shape, shape[-1:])


def ids_per_row(
    operation: str, name: str, value: ArrayLike, count: int, of: str, shape: Shape
) -> NDArray[np.int32]:
    ids = checks.token_ids(f"{operation}: {name}", value, count)
    if ids.shape != shape[:-1]:
        raise misfit(operation, of, shape, name, ids.shape, shape[:-1])
    return ids


def require_right_matrix(operation: str, name: str, left: Shape, right: Shape) -> None:
    if len(right) != 2 or right[0] != left[-1]:
        raise misfit(operation, name, left, "b", right, f"({left[-1]}, N)")


def outputs(
    operation: str,
    out: Sequence[Floats | None] | None,
    shapes: Sequence[Shape],
    inputs: Sequence[Sequence[NDArray[Any]]],
) -> list[Output]:
    """For a kernel with several results. `inputs` has, for each, the arrays that it must avoid."""
    given = [None] * len(shapes) if out is None else out
    if not isinstance(given, tuple | list) or len(given) != len(shapes):
        wanted = "a pair of" if len(shapes) == 2 else f"a tuple of {len(shapes)}"
        raise TypeError(f"{operation}: out must be {wanted} arrays, not {checks.describe(out)}")
    results = [
        Output(f"{operation}: out[{i}]", given[i], shapes[i], inputs[i]) for i in range(len(shapes))
    ]
    for (i, one), (j, other) in combinations(enumerate(given), 2):
        if one is not None and other is not None and np.shares_memory(one, other):
            raise ValueError(
                f"{operation}: out[{i}] and out[{j}] overlap; they must be separate arrays"
            )
    return results


def misfit(
    operation: str, first: str, has: Shape, second: str, but: Shape, wanted: Shape | str
) -> ValueError:
    return ValueError(
        f"{operation}: {first} has shape {has} but {second} has shape {but}; "
        f"{second} should be {wanted}"
    )
