"""Surprisal by word, with and without the correction for where GPT-2 puts the space."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gptkern._base.notes import note
from gptkern._runtime.network import Network
from gptkern._scoring.batches import BATCH_CHARACTERS, by_size
from gptkern._scoring.windows import RowScores, score_rows
from gptkern._text.codec import TextCodec
from gptkern._text.words import encode_words, word_starts


@dataclass(frozen=True)
class Word:
    """A word and how unexpected it is, in bits.

    `surprisal_uncorrected` sums the word's tokens, so it also counts longer words that begin the
    same way. `surprisal` is that of this word and no other. `entropy_bits` is the uncertainty
    about its first token.
    """

    word: str
    n_tokens: int
    surprisal: float
    surprisal_uncorrected: float
    entropy_bits: float


class _Boundaries(NamedTuple):
    marked: NDArray[np.bool_]  # the tokens that end the word before them
    opening: float  # the logprob that a text's first token does not begin with a space


_NO_START = "a first word's surprisal is measured after one"
_boundaries: WeakKeyDictionary[Network, _Boundaries | None] = WeakKeyDictionary()


def word_surprisal(
    network: Network,
    codec: TextCodec,
    texts: Sequence[str],
    advance: Callable[[int], None] = lambda _: None,
) -> list[list[Word]]:
    """Each text's words. `advance` hears how many of the texts' characters are done."""
    network.require_language_head("score")
    # A text that repeats, as it does for each participant of an experiment, is run once.
    # Sorting brings together those that begin alike, as the conditions of an item do.
    counts = Counter(texts)
    known: dict[str, list[Word]] = {}
    for batch in by_size(sorted(counts), len, BATCH_CHARACTERS):
        known.update(zip(batch, _score(network, codec, batch), strict=True))
        advance(sum(len(text) * counts[text] for text in batch))
    return [list(known[text]) for text in texts]


def _score(network: Network, codec: TextCodec, texts: list[str]) -> Iterator[list[Word]]:
    start = np.array([codec.start_id(_NO_START)], np.int32)
    words = [text.split() for text in texts]
    tokens = [encode_words(codec, text) for text in words]
    # Whether the last word ends is read from the prediction after it, which needs some target.
    rows = [np.concatenate([start, *text, start]) if text else start for text in tokens]
    boundaries = _find_boundaries(network, codec)
    scores = score_rows(network, rows, None, boundaries.marked if boundaries else None)
    for text, ids, row, score in zip(words, tokens, rows, scores, strict=True):
        if boundaries is None:
            score = score._replace(marked=np.full_like(score.logprobs, np.nan))
        # Some tokenizers put a space before the first word too, which makes it like any other.
        elif text and not boundaries.marked[row[1]]:
            score.marked[0] = boundaries.opening
        yield _sum_by_word(text, list(map(len, ids)), score) if text else []


def _sum_by_word(words: list[str], counts: list[int], scores: RowScores) -> list[Word]:
    edges = np.cumsum([0, *counts])
    firsts = edges[:-1]
    uncorrected = -np.add.reduceat(scores.logprobs, edges, dtype=np.float64)[:-1]
    boundary = scores.marked[edges].astype(np.float64)
    corrected = uncorrected - boundary[1:] + boundary[:-1]
    bits = np.stack([corrected, uncorrected, scores.entropy[firsts]], axis=1) / math.log(2)
    if 0 in counts:
        note("the tokenizer leaves nothing of some words, so their surprisal is NaN")
        bits[np.equal(counts, 0)] = np.nan
    return [
        Word(word, count, *measures)
        for word, count, measures in zip(words, counts, bits.tolist(), strict=True)
    ]


def _find_boundaries(network: Network, codec: TextCodec) -> _Boundaries | None:
    if network not in _boundaries:
        marked = word_starts(codec, network.config.vocab_size)
        _boundaries[network] = None if marked is None else _measure(network, codec, marked)
    if _boundaries[network] is None:
        note(
            "this tokenizer does not mark where words begin, so surprisal is NaN; "
            "use surprisal_uncorrected"
        )
    return _boundaries[network]


def _measure(network: Network, codec: TextCodec, marked: NDArray[np.bool_]) -> _Boundaries:
    row = np.full(2, codec.start_id(), np.int32)
    opening = float(score_rows(network, [row], 1, ~marked)[0].marked[0])
    if codec.eos_id is not None:
        marked[codec.eos_id] = True
    return _Boundaries(marked, opening)
