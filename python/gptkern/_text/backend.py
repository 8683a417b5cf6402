"""What a `Tokenizer` needs from the code that splits text into tokens."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._base.notes import note
from gptkern._text.spec import AddedToken

# tiktoken's regular expressions run out of stack on about a million.
_MAX_SPACES = 500_000
_TOO_MANY_SPACES = re.compile(rf"(?<!\s)\s{{{_MAX_SPACES + 1}}}")


class TokenizerBackend(ABC):
    added: dict[str, AddedToken]
    token_bytes: list[bytes]  # by id: what the token stands for in the middle of a text
    unknown_id: int | None  # the token that stands for what has none
    spells_text = True  # whether a text's tokens always hold its bytes
    # A quicker `spell` from a text's start, which raises at all but ids of ordinary tokens.
    spell_unchecked: Callable[[list[int]], bytes] | None = None

    @abstractmethod
    def encode(self, text: str, allow_special: bool) -> list[int]: ...

    @abstractmethod
    def encode_after(self, text: str, allow_special: bool) -> list[int]:
        """For text that follows other tokens, before which no space is put."""

    @abstractmethod
    def encode_with_offsets(
        self, text: str, allow_special: bool
    ) -> tuple[list[int], NDArray[np.int64]]: ...

    @abstractmethod
    def rules(self) -> object:
        """All that decides a text's ids. Corpus jobs store its digest, so it may never change."""

    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.rules(), sort_keys=True).encode()).hexdigest()

    def spell(self, ids: Sequence[int], previous: int | None) -> bytes:
        """What ids add to a text whose last id is `previous`, or None if it has none."""
        return b"".join([self.token_bytes[id_] for id_ in ids])

    def word_starts(self) -> list[bool] | None:
        """For each id, whether it shows that the word before it is over. None if none does."""
        return [token.startswith(b" ") for token in self.token_bytes]


def note_unknown(fate: str) -> None:
    note(f"the tokenizer has no token for some characters of a text, so they {fate}")


def checked_text(text: str) -> str:
    if checks.text("text", text).isascii() and len(text) <= _MAX_SPACES:
        return text
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"text must be valid Unicode, but character {error.start} is the lone surrogate "
            f"{text[error.start]!a}; it was probably decoded with the wrong encoding"
        ) from None
    if len(text) > _MAX_SPACES and (run := _TOO_MANY_SPACES.search(text)):
        raise ValueError(
            f"text may have at most {_MAX_SPACES:,} white-space characters in a row, "
            f"but has more from character {run.start()} on"
        )
    return text
