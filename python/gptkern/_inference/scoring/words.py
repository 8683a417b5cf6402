"""Surprisal by word, with and without the correction for where GPT-2 puts the space."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._base.batches import BATCH_CHARACTERS, by_size
from gptkern._base.notes import note
from gptkern._inference.codec import WITHOUT_START, TextCodec
from gptkern._inference.network import Network
from gptkern._inference.options import WordScoring
from gptkern._inference.scoring.windows import plan_windows, score_windows
from gptkern._inference.scoring.word_starts import encode_word, word_starts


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


_boundaries: WeakKeyDictionary[TextCodec, NDArray[np.bool_] | None] = WeakKeyDictionary()
_openings: WeakKeyDictionary[Network, float] = WeakKeyDictionary()


def word_surprisal(
    network: Network, codec: TextCodec, given: Sequence[object], options: WordScoring
) -> list[list[Word]]:
    network.require_language_head("score")
    texts = [_words_of(f"text[{index}]", text) for index, text in enumerate(given)]
    _window_and_stride(network, options)  # refuses bad ones, even without a text
    # A text that repeats, as it does for each participant of an experiment, is run once.
    # Sorting brings together those that begin alike, as the conditions of an item do.
    keys = [(text, index * network.tells_rows) for index, text in enumerate(texts)]
    known: dict[tuple[tuple[str, ...], int], list[Word]] = {}
    distinct = sorted({key for key in keys if key[0]})
    for batch in by_size(distinct, lambda key: sum(map(len, key[0])), BATCH_CHARACTERS):
        some, indices = zip(*batch, strict=True)
        known.update(zip(batch, _score(network, codec, some, indices, options), strict=True))
    return [list(known.get(key, ())) for key in keys]


def _words_of(name: str, text: object) -> tuple[str, ...]:
    """Each with the space before it, if it has one."""
    if not isinstance(text, tuple):
        words = checks.text(name, text).split()
        return tuple(f" {word}" if index else word for index, word in enumerate(words))
    if not all(map(str.strip, words := checks.texts(name, text))):
        raise ValueError(f"{name} has an empty word")
    return tuple(words)


def _window_and_stride(network: Network, options: WordScoring) -> tuple[int, int]:
    context = network.config.context_length
    window = checks.integer("window", options["window"] or context, 1, context)
    return window, checks.stride(options["stride"], window)


def _score(
    network: Network,
    codec: TextCodec,
    texts: Sequence[tuple[str, ...]],
    indices: Sequence[int],
    options: WordScoring,
) -> Iterator[list[Word]]:
    start = np.array([codec.start_id(WITHOUT_START)] if options["bos"] else [], np.int32)
    tokens = [
        [
            encode_word(codec, first, after_space=options["leading_space"]),
            *map(codec.encode_after, rest),
        ]
        for first, *rest in texts
    ]
    # Whether the last word ends is read from the prediction after it, which needs some target.
    rows = [np.concatenate([start, *text, np.zeros(1, np.int32)]) for text in tokens]
    window, stride = _window_and_stride(network, options)
    plans = [plan_windows(len(row), window, stride) for row in rows]
    marked = _find_boundaries(network, codec) if options["corrected"] else None
    results = score_windows(network, rows, plans, marked, indices)
    # A hook may answer differently in the next call, so nothing of this one is kept.
    openings = _openings if network.hook_table is None else dict[Network, float]()
    for index, text, ids, row, scores in zip(indices, texts, tokens, rows, results, strict=True):
        measures = np.array([scores.logprobs, scores.entropy, scores.marked], np.float64)
        if not options["bos"]:  # nothing predicts the first token
            measures = np.pad(measures, ((0, 0), (1, 0)), constant_values=np.nan)
        logprobs, entropy, boundary = measures
        edges = np.cumsum([0, *map(len, ids)])
        # At each edge of a word, the logprob that a word ends there.
        ends = np.full(len(edges), np.nan if options["corrected"] else 0.0)
        if marked is not None:
            spaced = [True, *(word.startswith(" ") for word in text[1:]), True]
            ends = np.where(spaced, boundary[edges], 0.0)
            # A first word with a space, which some tokenizers always add, is like any other.
            if options["bos"] and not marked[row[1]]:
                if network not in openings or network.tells_rows:
                    openings[network] = _opening(network, codec, marked, index)
                ends[0] = openings[network]
        yield _sum_by_word(text, edges, logprobs, entropy, ends)


def _sum_by_word(
    words: Sequence[str],
    edges: NDArray[np.int64],
    logprobs: NDArray[np.float64],
    entropy: NDArray[np.float64],
    ends: NDArray[np.float64],
) -> list[Word]:
    counts = np.diff(edges)
    uncorrected = -np.add.reduceat(logprobs, edges)[:-1]
    corrected = uncorrected - ends[1:] + ends[:-1]
    bits = np.stack([corrected, uncorrected, entropy[edges[:-1]]], axis=1) / math.log(2)
    if not counts.all():
        note("the tokenizer leaves nothing of some words, so their surprisal is NaN")
        bits[counts == 0] = np.nan
    return [
        Word(word.removeprefix(" "), count, *measures)
        for word, count, measures in zip(words, counts.tolist(), bits.tolist(), strict=True)
    ]


def _find_boundaries(network: Network, codec: TextCodec) -> NDArray[np.bool_] | None:
    """The tokens that end the word before them."""
    if codec not in _boundaries:
        marked = word_starts(codec, network.config.vocab_size)
        if marked is not None and codec.eos_id is not None:
            marked[codec.eos_id] = True
        _boundaries[codec] = marked
    if _boundaries[codec] is None:
        note(
            "this tokenizer does not mark where words begin, so surprisal is NaN; "
            "use surprisal_uncorrected"
        )
    return _boundaries[codec]


def _opening(
    network: Network, codec: TextCodec, boundaries: NDArray[np.bool_], index: int
) -> float:
    """The logprob that a text's first token does not begin with a space."""
    unspaced = ~boundaries
    if codec.eos_id is not None:
        unspaced[codec.eos_id] = True
    row = np.full(2, codec.start_id(), np.int32)
    return float(
        score_windows(network, [row], [plan_windows(2, 1, 1)], unspaced, [index])[0].marked[0]
    )
