"""Scores each token of texts or of rows of ids."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._inference.codec import WITHOUT_START, TextCodec
from gptkern._inference.generation.prompts import note_special
from gptkern._inference.network import Network
from gptkern._inference.scoring.windows import RowScores, score_rows


@dataclass(frozen=True, eq=False)
class Score:
    r"""One entry for each scored token, and two totals, which are NaN if there is no token.

    Attributes:
        tokens: Each token's text; part of a character shows as \xNN.
        logprobs: Log-probabilities, in nats.
        bits: Surprisal, in bits.
        ranks: 1 is the model's first choice; ties share the better rank.
        entropy_bits: The entropy of the distribution that predicted the token.
        offsets: (tokens, 2): each token's start and end in the text; None for rows of ids.
        loss: The mean of -logprobs.
        perplexity: exp(loss).
    """

    ids: NDArray[np.int32]
    tokens: list[str]
    logprobs: NDArray[np.float32]
    bits: NDArray[np.float32]
    ranks: NDArray[np.int32]
    entropy_bits: NDArray[np.float32]
    offsets: NDArray[np.int64] | None
    loss: float
    perplexity: float

    def __repr__(self) -> str:
        totals = f"loss {self.loss:.4f}, perplexity {self.perplexity:.2f}"
        return f"<gptkern.Score of {len(self.ids):,} tokens: {totals}>"

    def _repr_html_(self) -> str:
        """How a notebook shows it: each token shaded by its surprisal."""
        from gptkern._base.shading import html_fragment

        return html_fragment(self.tokens, self.bits)


def score_texts(
    network: Network,
    codec: TextCodec,
    texts: list[str],
    bos: bool,
    stride: int | None,
    allow_special: bool,
) -> list[Score]:
    start = [codec.start_id(WITHOUT_START)] if bos else []
    encoded = [
        codec.tokenizer.encode_with_offsets(text, allow_special=allow_special) for text in texts
    ]
    note_special(codec, texts, allow_special)
    rows = [codec.checked(start + ids) for ids, _ in encoded]
    results = score_rows(network, rows, stride)
    return [
        _summarise(codec, row, scores, offsets if bos else offsets[1:])
        for row, scores, (_, offsets) in zip(rows, results, encoded, strict=True)
    ]


def score_ids(network: Network, codec: TextCodec, rows: object, stride: int | None) -> list[Score]:
    checked = checks.token_rows("rows", rows, network.config.vocab_size)
    results = score_rows(network, checked, stride)
    return [_summarise(codec, *pair, None) for pair in zip(checked, results, strict=True)]


def _summarise(
    codec: TextCodec, row: NDArray[np.int32], scores: RowScores, offsets: NDArray[np.int64] | None
) -> Score:
    ids = row[1:]
    loss = -float(scores.logprobs.mean(dtype=np.float64)) if len(ids) else math.nan
    with np.errstate(over="ignore"):
        perplexity = float(np.exp(loss))
    return Score(
        ids=ids,
        tokens=codec.labels(ids),
        logprobs=scores.logprobs,
        bits=(0 - scores.logprobs) / math.log(2),  # negation would make -0.0 of a certain token
        ranks=scores.ranks,
        entropy_bits=scores.entropy / math.log(2),
        offsets=offsets,
        loss=loss,
        perplexity=perplexity,
    )
