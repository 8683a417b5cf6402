"""Rows of ids with their targets, and the order in which a run takes them.

A step's rows follow from a key and its number alone, so a resumed run needs no other state. That
makes the order a part of the stored format.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gptkern._tools.train.token_files import TokenFile

Ids = NDArray[np.int32]


class Example(NamedTuple):
    inputs: Ids
    targets: Ids | int  # the token after each input, or the class of them all


class Span(NamedTuple):
    """A file's inputs from `start` up to `stop`, where the last one's target is."""

    ids: Ids | TokenFile
    start: int
    stop: int

    def window(self, start: int, length: int) -> Example:
        ids = self.ids[start : min(start + length, self.stop) + 1]
        return Example(ids[:-1], ids[1:])


class Windows:
    """Running text, cut into rows as long as the context."""

    def __init__(self, spans: Sequence[Span], context: int) -> None:
        self._spans = [span for span in spans if span.stop > span.start]
        self._context = context
        lengths = [span.stop - span.start for span in self._spans]
        self._firsts = [0, *accumulate(-(-length // context) for length in lengths)]
        self.n_tokens = sum(lengths)

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, index: int) -> Example:
        """Each token is a target once."""
        span, start = self._place(index)
        return span.window(start, self._context)

    def in_epoch(self, index: int, epoch: int) -> Example:
        """Each later epoch cuts the text elsewhere. A window at either end moves in to be whole."""
        span, start = self._place(index)
        start -= _draw("shift", epoch) % self._context if epoch else 0
        return span.window(max(min(start, span.stop - self._context), span.start), self._context)

    def _place(self, index: int) -> tuple[Span, int]:
        number = bisect_right(self._firsts, index) - 1
        span = self._spans[number]
        return span, span.start + (index - self._firsts[number]) * self._context


class Examples(list[Example]):
    """Rows that each stand alone."""

    @property
    def n_tokens(self) -> int:
        return sum(len(example.inputs) for example in self)

    def in_epoch(self, index: int, epoch: int) -> Example:
        return self[index]


Dataset = Windows | Examples


def batch_of(dataset: Dataset, step: int, size: int, key: str) -> list[Example]:
    """The rows of a step, counted from 0. An epoch takes each row once, in an order of its own."""
    places = (divmod(place, len(dataset)) for place in range(step * size, (step + 1) * size))
    return [
        dataset.in_epoch(shuffled(index, len(dataset), f"{key} {epoch}"), epoch)
        for epoch, index in places
    ]


def spread(dataset: Dataset, count: int) -> Iterator[Example]:
    """That many rows, evenly from first to last."""
    return (dataset[number * len(dataset) // count] for number in range(count))


def shuffled(index: int, count: int, key: str) -> int:
    """One place of a permutation of range(count), in no memory, however large a token file is.

    A Feistel network permutes the numbers of an even count of bits; those past `count` go again.
    """
    half = max(-(-count.bit_length() // 2), 2)
    while True:
        left, right = divmod(index, 1 << half)
        for turn in range(4):
            left, right = right, left ^ _draw(key, 4 * right + turn) % (1 << half)
        if (index := left << half | right) < count:
            return index


def _draw(key: str, number: int) -> int:
    """NumPy's generators may change between its releases, and a hash does not."""
    digest = hashlib.blake2b(f"{key} {number}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")
