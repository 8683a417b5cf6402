"""Text to token ids and back."""

import copy
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import checks
from gptkern._text.backend import checked_text
from gptkern._text.huggingface_backend import HuggingFaceBackend
from gptkern._text.settings import CHAT_TEMPLATE, chat_template
from gptkern._text.spec import TokenizerSpec
from gptkern._text.tiktoken_backend import TiktokenBackend, any_of
from gptkern._text.vocabulary import read_vocabulary

__all__ = ["Tokenizer"]


class Tokenizer:
    """A checkpoint's tokenizer. Get one from `model.tokenizer` or `gptkern.load_tokenizer`."""

    def __init__(self, spec: TokenizerSpec, files: Mapping[str, bytes] = {}, /) -> None:
        if not isinstance(spec, TokenizerSpec):
            raise TypeError("use gptkern.load_tokenizer or a model's tokenizer")
        vocabulary = read_vocabulary(spec)
        self._backend = TiktokenBackend(vocabulary) if vocabulary else HuggingFaceBackend(spec)
        self._specials = spec.specials
        self._special_pattern = any_of(
            text for text, token in self._backend.added.items() if token.special
        )
        self._files = files  # what it was read from, to be written again

    def __repr__(self) -> str:
        return f"<gptkern.Tokenizer of {self.vocab_size:,} tokens>"

    @property
    def vocab_size(self) -> int:
        """The number of tokens, with the added ones. A model's vocabulary may be padded past it."""
        return len(self._backend.token_bytes)

    @property
    def eot_id(self) -> int | None:
        """The id of "<|endoftext|>", if there is one."""
        return self._specials.end_of_text

    @property
    def chat_template(self) -> str | None:
        """The Jinja template that makes one text of a conversation, if it has one."""
        return chat_template(self._files)

    def with_chat_template(self, template: str) -> "Tokenizer":
        """A copy with that template. Given as `tokenizer=`, it is used and saved with the model."""
        other = copy.copy(self)
        other._files = {**self._files, CHAT_TEMPLATE: checks.text("template", template).encode()}
        return other

    def encode(self, text: str, *, allow_special: bool = False) -> list[int]:
        """A text's ids. Special tokens, such as "<|endoftext|>", need `allow_special`."""
        return self._backend.encode(checked_text(text), checks.flag("allow_special", allow_special))

    def encode_with_offsets(
        self, text: str, *, allow_special: bool = False
    ) -> tuple[list[int], NDArray[np.int64]]:
        """A text's ids, and each token's (start, end) in characters.

        Tokens that hold parts of one character each span all of it.
        """
        allow_special = checks.flag("allow_special", allow_special)
        return self._backend.encode_with_offsets(checked_text(text), allow_special)

    def special_in(self, text: str) -> str | None:
        """The first special token in a text, which without `allow_special` is read as text."""
        checks.text("text", text)
        match = self._special_pattern.search(text) if self._special_pattern else None
        return match.group() if match else None

    def decode(self, ids: ArrayLike) -> str:
        """The text of a row of ids. Bytes that make no whole character become U+FFFD."""
        if (spell := self._backend.spell_unchecked) and isinstance(ids, list):
            try:
                if type(ids[0]) is int:
                    return spell(ids).decode("utf-8", "replace")
            except (LookupError, OverflowError, TypeError):
                pass  # the checks below say what is wrong, if anything is
        row = checks.token_ids("ids", ids, self.vocab_size)
        if row.ndim > 1:
            raise ValueError(f"ids must be one row of token ids, not of shape {row.shape}")
        return self._backend.spell(row.ravel().tolist(), None).decode(errors="replace")

    def token_bytes(self, id: int) -> bytes:
        """One token's bytes, as it reads in the middle of a text."""
        return self._backend.token_bytes[checks.integer("id", id, 0, self.vocab_size - 1)]

    def token_text(self, id: int) -> str:
        r"""One token's text. Part of a character shows as \xNN."""
        return self.token_bytes(id).decode(errors="backslashreplace")
