"""Prompts as ids, with notes on those that may not mean what they seem to."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from gptkern._base.notes import note
from gptkern._inference.codec import TextCodec


def encode_prompts(
    codec: TextCodec, texts: list[str], allow_special: bool, *, following: bool = False
) -> list[NDArray[np.int32]]:
    """`following` is for texts that come after other tokens."""
    encode = codec.encode_after if following else codec.encode_prompt
    rows = [encode(text, allow_special) for text in texts]
    note_special(codec, texts, allow_special)
    if any(text.endswith(" ") for text in texts) and _spaces_begin_tokens(codec):
        note(
            "the prompt ends in a space, but the model expects a space as the start of the next "
            "word's token, so it may go on oddly; leave the space off"
        )
    return rows


def note_special(codec: TextCodec, texts: Iterable[str], allow_special: bool) -> None:
    """One note, however many of the texts hold a special token."""
    found = (codec.tokenizer.special_in(text) for text in texts)
    if not allow_special and (token := next(filter(None, found), None)):
        note(
            f"{token} was read as plain text; with allow_special=True (--allow-special) it is the "
            "model's own token"
        )


def _spaces_begin_tokens(codec: TextCodec) -> bool:
    """To a model of single characters, a space is like any other."""
    return any(token.startswith(b" ") and token.strip() for token in codec.backend.token_bytes)
