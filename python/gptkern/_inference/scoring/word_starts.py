"""How a tokenizer marks off words."""

import numpy as np
from numpy.typing import NDArray

from gptkern._inference.codec import TextCodec


def encode_word(codec: TextCodec, word: str, *, after_space: bool) -> NDArray[np.int32]:
    """A word's ids, at the start of a text or after a space. A normalizer may leave none."""
    return codec.encode_after(f" {word}") if after_space else codec.encode(word)


def word_starts(codec: TextCodec, vocab_size: int) -> NDArray[np.bool_] | None:
    """Which of a model's ids begin a word, and so end the one before. None if it cannot be told.

    Those are the tokens that begin with a space or its mark, or that lack WordPiece's "##". Where
    a word's last token is marked instead, any token may begin one.
    """
    starts = codec.backend.word_starts()
    if starts is None:
        return None
    marked = np.zeros(vocab_size, bool)
    marked[: len(starts)] = starts[:vocab_size]
    return marked
