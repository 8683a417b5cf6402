"""Scores each token of texts or of rows of ids."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gptkern import _checks
from gptkern._loaded import LoadedModel
from gptkern._rows import end_to_end
from gptkern._scoring.windows import check_stride, plan_windows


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
        from gptkern._scoring.shading import html_fragment

        return html_fragment(self.tokens, self.bits)


class RowScores(NamedTuple):
    """The engine's results for every id of a row but the first, in nats."""

    logprobs: NDArray[np.float32]
    ranks: NDArray[np.int32]
    entropy: NDArray[np.float32]
    marked: NDArray[np.float32]


def score_texts(model: LoadedModel, texts: list[str], bos: bool, stride: int | None) -> list[Score]:
    start = [model._text.start_id("pass bos=False")] if _checks.flag("bos", bos) else []
    encoded = [model.tokenizer.encode_with_offsets(text) for text in texts]
    rows = [model._text.checked(start + ids) for ids, _ in encoded]
    results = score_rows(model, rows, stride)
    return [
        _summarise(model, row, scores, offsets if bos else offsets[1:])
        for row, scores, (_, offsets) in zip(rows, results, encoded, strict=True)
    ]


def score_ids(model: LoadedModel, rows: object, stride: int | None) -> list[Score]:
    checked = _checks.token_rows("rows", rows, model.config.vocab_size)
    results = score_rows(model, checked, stride)
    return [_summarise(model, *pair, None) for pair in zip(checked, results, strict=True)]


def score_rows(
    model: LoadedModel,
    rows: Sequence[NDArray[np.int32]],
    stride: int | None,
    marked: NDArray[np.bool_] | None = None,
) -> list[RowScores]:
    """Scores checked rows of any lengths in one call to the engine."""
    model._require_language_head("score")
    context_length = model.config.context_length
    stride = check_stride(stride, context_length)
    plans = [np.empty((0, 3), np.int64)]
    kept = []
    n_ids = n_scored = 0
    for row in rows:
        plans.append(plan_windows(len(row), context_length, stride) + np.array([n_ids, 0, 0]))
        kept.append(slice(n_scored, n_scored + len(row[1:])))
        n_ids, n_scored = n_ids + len(row), kept[-1].stop
    ids, _ = end_to_end(rows)
    logprobs, ranks, entropy, mass = model._engine.score(ids, np.concatenate(plans), marked)
    return [RowScores(logprobs[part], ranks[part], entropy[part], mass[part]) for part in kept]


def _summarise(
    model: LoadedModel, row: NDArray[np.int32], scores: RowScores, offsets: NDArray[np.int64] | None
) -> Score:
    ids = row[1:]
    loss = -float(scores.logprobs.mean(dtype=np.float64)) if len(ids) else math.nan
    with np.errstate(over="ignore"):
        perplexity = float(np.exp(loss))
    return Score(
        ids=ids,
        tokens=model._text.labels(ids),
        logprobs=scores.logprobs,
        bits=(0 - scores.logprobs) / math.log(2),  # negation would make -0.0 of a certain token
        ranks=scores.ranks,
        entropy_bits=scores.entropy / math.log(2),
        offsets=offsets,
        loss=loss,
        perplexity=perplexity,
    )
