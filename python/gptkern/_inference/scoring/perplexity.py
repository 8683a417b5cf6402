"""The totals of a text, without keeping a number for each token."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gptkern._base.batches import BATCH_TOKENS, by_size
from gptkern._inference.network import Network
from gptkern._inference.scoring.conventions import WITHOUT_START
from gptkern._inference.scoring.windows import plan_windows, score_windows
from gptkern._text.codec import TextCodec
from gptkern._text.long_texts import encode_in_pieces


@dataclass(frozen=True)
class Row:
    """A text to score."""

    ids: NDArray[np.int32]
    n_bytes: int  # of the text that its ids after the first stand for

    def __len__(self) -> int:
        return len(self.ids)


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
) -> Row:
    """Encodes in pieces, so that a token costs four bytes and no more."""
    rows = [np.array([codec.start_id(WITHOUT_START)] if bos else [], np.int32)]
    room = math.inf if max_tokens is None else max_tokens
    n_bytes = 0
    for piece, ids in encode_in_pieces(codec, text, allow_special):
        stop = int(min(room, len(ids)))
        n_bytes += _bytes_before(codec, piece, ids, stop, allow_special)
        if stop and not any(map(len, rows)):  # without a start token, the first is context only
            n_bytes -= _bytes_before(codec, piece, ids, 1, allow_special)
        rows.append(ids[:stop])
        if (room := room - len(ids)) <= 0:
            break
    return Row(np.concatenate(rows), n_bytes)


def _bytes_before(
    codec: TextCodec, text: str, ids: NDArray[np.int32], stop: int, allow_special: bool
) -> int:
    """How many bytes of a text its first `stop` ids stand for."""
    if codec.backend.spells_text:
        return sum(map(len, map(codec.backend.token_bytes.__getitem__, ids[:stop].tolist())))
    # Other tokenizers change case, drop spaces and lose characters, so the text itself is measured.
    if stop < len(ids):
        ends = codec.backend.encode_with_offsets(text, allow_special)[1][:, 1]
        left_out = len(ids) - stop
        text = text[: ends[-left_out - 1]] if left_out < len(ends) else ""
    return len(text.encode())


def totals(rows: Sequence[Row], nats: float) -> Totals:
    """From the summed surprisal of every id but each row's first."""
    n_tokens, n_bytes = count_scored(rows), sum(row.n_bytes for row in rows)
    if not n_tokens:
        return Totals(0, math.nan, math.nan, math.nan)
    loss = nats / n_tokens
    with np.errstate(over="ignore"):
        perplexity = float(np.exp(loss))
    bits_per_byte = nats / math.log(2) / n_bytes if n_bytes else math.nan
    return Totals(n_tokens, loss, perplexity, bits_per_byte)


def count_scored(rows: Iterable[Row]) -> int:
    return sum(max(len(row) - 1, 0) for row in rows)


def pooled_totals(
    network: Network, rows: Sequence[Row], stride: int, advance: Callable[[int], None]
) -> Totals:
    """Scores each row alone. `advance` hears how many tokens are done."""
    context_length = network.config.context_length
    pieces = (piece for row in rows for piece in _pieces(row, context_length, stride))
    nats = 0.0
    for batch in by_size(pieces, lambda piece: int(piece[1][:, 1].sum()), BATCH_TOKENS):
        ids, plans = zip(*batch, strict=True)
        for scores in score_windows(network, ids, plans):
            nats -= float(scores.logprobs.sum(dtype=np.float64))
            advance(len(scores.logprobs))
    return totals(rows, nats)


def _pieces(
    row: Row, context_length: int, stride: int
) -> Iterator[tuple[NDArray[np.int32], NDArray[np.int64]]]:
    """A few windows at a time, with only their own ids: the engine checks all that it is given."""
    windows = plan_windows(len(row), context_length, stride)
    step = max(1, BATCH_TOKENS // context_length)
    for first in range(0, len(windows), step):
        some = windows[first : first + step].copy()
        start, stop = some[0, 0], some[-1, 0] + some[-1, 1] + 1
        some[:, 0] -= start
        yield row.ids[start:stop], some
