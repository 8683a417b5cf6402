"""Cutting a long job into calls of the engine."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

# Enough to keep the engine's own batches full, and few enough for a progress bar to move.
BATCH_TOKENS = 2**13
BATCH_CHARACTERS = 4 * BATCH_TOKENS

_Item = TypeVar("_Item")


def by_size(
    items: Iterable[_Item], size_of: Callable[[_Item], int], budget: int
) -> Iterator[list[_Item]]:
    """Runs of consecutive items. Each ends with the item that brings its size to the budget."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= budget:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
