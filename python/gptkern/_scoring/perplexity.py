"""The totals of a text, without keeping a number for each token."""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gptkern._runtime.network import Network
from gptkern._scoring.batches import BATCH_CHARACTERS, BATCH_TOKENS
from gptkern._scoring.windows import plan_windows, score_windows
from gptkern._text.codec import TextCodec

# A space that follows anything but white space always begins a token.
_TOKEN_EDGE = re.compile(r"(?<=\S) ")


class Totals(NamedTuple):
    """Without tokens, the other three are NaN."""

    n_tokens: int
    loss: float
    perplexity: float
    bits_per_byte: float


def encode(
    codec: TextCodec,
    text: str,
    *,
    bos: bool,
    max_tokens: int | None = None,
    allow_special: bool = False,
) -> NDArray[np.int32]:
    """The row to score. It is encoded in pieces, so that a token costs four bytes and no more."""
    pieces = [np.array([codec.start_id("pass --no-bos")] if bos else [], np.int32)]
    room = math.inf if max_tokens is None else max_tokens
    for piece in _pieces(text):
        ids = codec.encode(piece, allow_special)
        pieces.append(ids[: int(min(room, len(ids)))])
        if (room := room - len(ids)) <= 0:
            break
    return np.concatenate(pieces)


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while edge := _TOKEN_EDGE.search(text, start + BATCH_CHARACTERS):
        yield text[start : edge.start()]
        start = edge.start()
    yield text[start:]


def totals(codec: TextCodec, row: NDArray[np.int32], nats: float) -> Totals:
    """From the summed surprisal of every id of the row but its first."""
    if len(row) < 2:
        return Totals(0, math.nan, math.nan, math.nan)
    ids, counts = np.unique(row[1:], return_counts=True)
    n_bytes = int(counts @ [len(codec.tokenizer.token_bytes(token)) for token in ids.tolist()])
    loss = nats / (len(row) - 1)
    with np.errstate(over="ignore"):
        perplexity = float(np.exp(loss))
    return Totals(len(row) - 1, loss, perplexity, nats / math.log(2) / n_bytes)


def score_long_row(
    network: Network,
    codec: TextCodec,
    row: NDArray[np.int32],
    stride: int,
    advance: Callable[[int], None],
) -> Totals:
    """Scores a few windows at a time. `advance` hears how many tokens are done."""
    windows = plan_windows(len(row), network.config.context_length, stride)
    step = max(1, BATCH_TOKENS // network.config.context_length)
    nats = 0.0
    for first in range(0, len(windows), step):
        some = windows[first : first + step].copy()
        # The engine checks every id that it is given, so it gets only those it needs.
        start, stop = some[0, 0], some[-1, 0] + some[-1, 1] + 1
        some[:, 0] -= start
        logprobs = score_windows(network, [row[start:stop]], [some])[0].logprobs
        nats -= float(logprobs.sum(dtype=np.float64))
        advance(len(logprobs))
    return totals(codec, row, nats)
