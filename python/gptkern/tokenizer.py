"""Text to token ids and back, by byte-level BPE."""

import re
from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import checks
from gptkern._text.vocabulary import END_OF_TEXT, AddedToken, Vocabulary

__all__ = ["Tokenizer"]

# GPT-2 merges only within these: a contraction; letters, digits or other marks, each with the
# space before them; white space, less the last character if more follows.
_WORDS = r"'(?:s|t|re|ve|m|ll|d)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"

# tiktoken's regular expressions run out of stack on about a million.
_MAX_SPACES = 500_000
_TOO_MANY_SPACES = re.compile(rf"(?<!\s)\s{{{_MAX_SPACES + 1}}}")


class Tokenizer:
    """A checkpoint's tokenizer. Get one from `model.tokenizer` or `gptkern.load_tokenizer`."""

    def __init__(self, vocabulary: Vocabulary, /) -> None:
        import tiktoken  # slow to import, and work on ids does without it

        if not isinstance(vocabulary, Vocabulary):
            raise TypeError("use gptkern.load_tokenizer or a model's tokenizer")
        self._vocabulary = vocabulary
        self._merger = tiktoken.Encoding(
            "gptkern", pat_str=_WORDS, mergeable_ranks=vocabulary.ranks, special_tokens={}
        )
        plain = {text: token for text, token in vocabulary.added.items() if text != END_OF_TEXT}
        self._added_pattern = {False: _any_of(plain), True: _any_of(vocabulary.added)}

    def __repr__(self) -> str:
        return f"<gptkern.Tokenizer of {self.vocab_size:,} tokens>"

    @property
    def vocab_size(self) -> int:
        """The number of tokens, with the added ones. A model's vocabulary may be padded past it."""
        return len(self._vocabulary.token_bytes)

    @property
    def eot_id(self) -> int | None:
        """The id of "<|endoftext|>", if there is one."""
        token = self._vocabulary.added.get(END_OF_TEXT)
        return None if token is None else token.id

    def encode(self, text: str, *, allow_special: bool = False) -> list[int]:
        """A text's ids. "<|endoftext|>" in it is plain text unless `allow_special` is set."""
        ids: list[int] = []
        for start, end, added in self._segments(text, allow_special):
            ids += [added.id] if added else self._merge(text[start:end])
        return ids

    def encode_with_offsets(
        self, text: str, *, allow_special: bool = False
    ) -> tuple[list[int], NDArray[np.int64]]:
        """A text's ids, and each token's (start, end) in characters.

        Tokens that hold parts of one character each span all of it.
        """
        ids: list[int] = []
        offsets = [np.empty((0, 2), np.int64)]
        for start, end, added in self._segments(text, allow_special):
            if added:
                ids.append(added.id)
                offsets.append(np.array([[start, end]]))
            else:
                merged = self._merge(text[start:end])
                ids += merged
                offsets.append(start + self._spans(merged, text[start:end]))
        return ids, np.concatenate(offsets)

    def decode(self, ids: ArrayLike) -> str:
        """The text of a row of ids. Bytes that make no whole character become U+FFFD."""
        row = checks.token_ids("ids", ids, self.vocab_size)
        if row.ndim > 1:
            raise ValueError(f"ids must be one row of token ids, not of shape {row.shape}")
        token_bytes = self._vocabulary.token_bytes
        return b"".join([token_bytes[id_] for id_ in row.ravel().tolist()]).decode(errors="replace")

    def token_bytes(self, id: int) -> bytes:
        """One token's bytes."""
        return self._vocabulary.token_bytes[checks.integer("id", id, 0, self.vocab_size - 1)]

    def token_text(self, id: int) -> str:
        r"""One token's text. Part of a character shows as \xNN."""
        return self.token_bytes(id).decode(errors="backslashreplace")

    def _segments(
        self, text: str, allow_special: bool
    ) -> Iterator[tuple[int, int, AddedToken | None]]:
        """Cuts a text into added tokens and the stretches between them."""
        _check_text(text)
        done = 0
        pattern = self._added_pattern[checks.flag("allow_special", allow_special)]
        while pattern and (match := pattern.search(text, done)):
            token = self._vocabulary.added[match.group()]
            start, end = match.span()
            while token.takes_space_before and start > done and text[start - 1].isspace():
                start -= 1
            while token.takes_space_after and text[end : end + 1].isspace():
                end += 1
            if start > done:
                yield done, start, None
            yield start, end, token
            done = end
        if done < len(text):
            yield done, len(text), None

    def _merge(self, text: str) -> list[int]:
        if self._vocabulary.add_prefix_space and not text.startswith(" "):
            text = " " + text
        id_of_rank = self._vocabulary.id_of_rank
        ranks = self._merger.encode_ordinary(text)
        ids = [id_of_rank[rank] for rank in ranks]
        if -1 in ids:
            before = self._merger.decode_bytes(ranks[: ids.index(-1)]).decode(errors="ignore")
            raise ValueError(
                f"text has {text[len(before)]!r}, which the tokenizer has no token for"
            )
        return ids

    def _spans(self, ids: list[int], text: str) -> NDArray[np.int64]:
        data = np.frombuffer(text.encode(), np.uint8)
        character_of_byte = np.cumsum(data & 0xC0 != 0x80) - 1
        token_bytes = self._vocabulary.token_bytes
        edges = np.array([0, *accumulate(len(token_bytes[id_]) for id_ in ids)])
        edges = np.maximum(edges - (edges[-1] - len(data)), 0)  # less a space put in front
        starts = character_of_byte[edges[:-1]]
        ends = np.append(0, character_of_byte + 1)[edges[1:]]
        return np.stack([starts, ends], axis=1)


def _any_of(tokens: dict[str, AddedToken]) -> re.Pattern[str] | None:
    """Matches the leftmost of the tokens and, of those that start there, the longest."""
    choices = [
        rf"(?<!\w){re.escape(text)}(?!\w)" if tokens[text].whole_word else re.escape(text)
        for text in sorted(tokens, key=len, reverse=True)
    ]
    return re.compile("|".join(choices)) if choices else None


def _check_text(text: str) -> None:
    checks.text("text", text)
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
