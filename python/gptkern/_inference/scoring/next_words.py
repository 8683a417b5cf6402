"""The likeliest whole words after a context, by an exact best-first search.

A word is never likelier than the tokens that it begins with. So the likeliest beginnings are
extended first, and the search is over once none that waits could beat the last of the words found.
"""

import codecs
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gptkern import ops
from gptkern._base import checks
from gptkern._inference.codec import TextCodec
from gptkern._inference.generation.session import feed_sessions, new_session
from gptkern._inference.network import Network
from gptkern._inference.scoring.cloze import context_ids, token_kinds
from gptkern._inference.scoring.word_starts import encode_word

MAX_WORDS = 1_000
MAX_BEGINNINGS = 20_000  # that one search extends
MAX_WORD_TOKENS = 32
_BATCH = 16  # a pass over this many sessions costs about as much as a pass over one

_Tokens: TypeAlias = tuple[int, ...]


def next_words(network: Network, codec: TextCodec, context: str, k: int) -> list[tuple[str, float]]:
    network.require_language_head("predict words")
    context, k = checks.text("context", context), checks.integer("k", k, 1, MAX_WORDS)
    kinds, first = token_kinds(network, codec), not context.strip()
    softmax = partial(ops.softmax, threads=network.threads)
    session = new_session(network, codec, (), {})
    opening = softmax(session.feed(context_ids(codec, context)[-network.config.context_length :]))
    waiting = _Beginnings()
    # A text's first word has no space, unless the tokenizer puts one there.
    waiting.add((), opening * (kinds.opens | (kinds.continues & first)), 0.0)
    found: list[tuple[str, float]] = []
    to_beat = 0.0
    while batch := waiting.take(_BATCH, to_beat):
        batch = [(tokens, p) for tokens, p in batch if _may_be_word(codec, tokens)]
        # Most beginnings have a token or two, so feeding each one whole to a new fork costs little,
        # and no keys and values are held for those that wait.
        forks, rows = [session.fork() for _ in batch], [tokens for tokens, _ in batch]
        following = softmax(feed_sessions(network, forks, rows, None))
        for (tokens, probability), after in zip(batch, following, strict=True):
            if word := _word(codec, tokens, first):
                found.append((word, probability * float((after * kinds.ends).sum())))
        found = sorted(found, key=lambda item: -item[1])[:k]
        to_beat = found[-1][1] if len(found) == k else 0.0
        for (tokens, probability), after in zip(batch, following, strict=True):
            if len(tokens) < MAX_WORD_TOKENS:
                longer = probability * (after * kinds.continues).astype(np.float64)
                waiting.add(tokens, longer, to_beat)
    return found


class _Beginnings:
    """Rows of tokens that wait to be extended, each as a shorter row and one more token.

    Every row that is extended adds thousands, so they are kept in arrays and not in a heap.
    """

    def __init__(self) -> None:
        self._stems: list[_Tokens] = []
        self._parts: list[NDArray[np.float64]] = []  # of (probability, stem, token) rows
        self._n_left = MAX_BEGINNINGS

    def add(self, stem: _Tokens, probabilities: NDArray[np.floating], to_beat: float) -> None:
        """`probabilities` has, for each token, that of the stem and then the token."""
        tokens = np.flatnonzero(probabilities > to_beat)
        stems = np.full(len(tokens), len(self._stems))
        self._parts.append(np.stack([probabilities[tokens], stems, tokens], axis=1))
        self._stems.append(stem)

    def take(self, count: int, to_beat: float) -> list[tuple[_Tokens, float]]:
        """The likeliest, with their probabilities, of those that are above `to_beat`."""
        rows = np.concatenate(self._parts)
        rows = rows[rows[:, 0] > to_beat]
        if len(rows) and not self._n_left:
            raise ValueError(
                f"the likeliest words are still not certain after {MAX_BEGINNINGS:,} beginnings "
                "were tried; ask for fewer"
            )
        # Those past the limit can never be taken. One of them stays, to show that it was reached.
        rows, _ = _split_likeliest(rows, self._n_left + 1)
        taken, rest = _split_likeliest(rows, min(count, self._n_left))
        self._parts, self._n_left = [rest], self._n_left - len(taken)
        return [((*self._stems[int(stem)], int(token)), p) for p, stem, token in taken.tolist()]


def _split_likeliest(rows: NDArray[np.float64], count: int) -> list[NDArray[np.float64]]:
    if count < len(rows):
        rows = rows[np.argpartition(-rows[:, 0], count)]
    return [rows[:count], rows[count:]]


def _spelling(codec: TextCodec, tokens: _Tokens) -> bytes:
    return b"".join(map(codec.tokenizer.token_bytes, tokens)).removeprefix(b" ")


def _may_be_word(codec: TextCodec, tokens: _Tokens) -> bool:
    """Parts of a character pass for letters until the character is whole."""
    whole = codecs.getincrementaldecoder("utf-8")("replace").decode(_spelling(codec, tokens))
    return not whole or whole.isalnum()


def _word(codec: TextCodec, tokens: _Tokens, first: bool) -> str | None:
    """The word of which these tokens are the tokenizer's own spelling, if there is one."""
    word = _spelling(codec, tokens).decode(errors="replace")
    if word.isalnum() and tuple(encode_word(codec, word, after_space=not first)) == tokens:
        return word
    return None
