"""The totals of a text, without keeping a number for each token."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._base.batches import BATCH_TOKENS, by_size
from gptkern._inference.codec import WITHOUT_START, TextCodec
from gptkern._inference.generation.prompts import note_special
from gptkern._inference.long_texts import encode_in_pieces
from gptkern._inference.network import Network
from gptkern._inference.options import Totalling
from gptkern._inference.scoring.windows import plan_windows, score_windows


@dataclass(frozen=True)
class EncodedText:
    ids: NDArray[np.int32]
    n_bytes: int  # of the text that its ids after the first stand for


@dataclass(frozen=True)
class Perplexity:
    """The totals of a text. Those of several add up. Without tokens, the three means are NaN.

    Attributes:
        n_tokens: How many were scored.
        n_bytes: The length in UTF-8 of the text that those stand for.
        nats: The sum of their surprisals.
    """

    n_tokens: int
    n_bytes: int
    nats: float

    @property
    def loss(self) -> float:
        """Nats for each token."""
        return self.nats / self.n_tokens if self.n_tokens else math.nan

    @property
    def perplexity(self) -> float:
        """exp(loss)."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.loss))

    @property
    def bits_per_byte(self) -> float:
        """Unlike the other two, it compares across tokenizers."""
        return (
            self.nats / math.log(2) / self.n_bytes if self.n_tokens and self.n_bytes else math.nan
        )


def perplexities(
    network: Network, codec: TextCodec, texts: list[str], options: Totalling
) -> list[Perplexity]:
    network.require_language_head("score")
    context_length, special = network.config.context_length, options["allow_special"]
    stride = checks.stride(options["stride"], context_length)
    bos, most, progress = options["bos"], options["max_tokens"], options["progress"]
    rows = [encode(codec, text, bos=bos, max_tokens=most, allow_special=special) for text in texts]
    note_special(codec, texts, special)
    pieces = (
        (index, *piece)
        for index, row in enumerate(rows)
        for piece in _pieces(row, context_length, stride)
    )
    counts = [max(len(row.ids) - 1, 0) for row in rows]
    nats, done, total = [0.0] * len(rows), 0, sum(counts)
    for batch in by_size(pieces, lambda piece: int(piece[2][:, 1].sum()), BATCH_TOKENS):
        owners, ids, plans = zip(*batch, strict=True)
        for index, scores in zip(
            owners, score_windows(network, ids, plans, texts=owners), strict=True
        ):
            nats[index] -= float(scores.logprobs.sum(dtype=np.float64))
            done += len(scores.logprobs)
        if progress:
            progress(done, total)
    return list(map(Perplexity, counts, (row.n_bytes for row in rows), nats))


def encode(
    codec: TextCodec,
    text: str,
    *,
    bos: bool,
    max_tokens: int | None = None,
    allow_special: bool = False,
) -> EncodedText:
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
    return EncodedText(np.concatenate(rows), n_bytes)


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


def _pieces(
    row: EncodedText, context_length: int, stride: int
) -> Iterator[tuple[NDArray[np.int32], NDArray[np.int64]]]:
    """A few windows at a time, with only their own ids: the engine checks all that it is given."""
    windows = plan_windows(len(row.ids), context_length, stride)
    step = max(1, BATCH_TOKENS // context_length)
    for first in range(0, len(windows), step):
        some = windows[first : first + step].copy()
        start, stop = some[0, 0], some[-1, 0] + some[-1, 1] + 1
        some[:, 0] -= start
        yield row.ids[start:stop], some
