"""GPT-2's kind of tokenizer, on tiktoken."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gptkern._text.backend import TokenizerBackend, note_unknown
from gptkern._text.spec import AddedToken
from gptkern._text.vocabulary import Vocabulary

# GPT-2 merges only within these: a contraction; letters, digits or other marks, each with the
# space before them; white space, less the last character if more follows. A group that never
# looks ahead is matched without backtracking, which makes encoding 1.6 times as fast.
_WORDS = r"(?:'(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+)|\s++$|\s+(?!\S)|\s"

_Segment = tuple[int, int, AddedToken | None]  # start, end, and the token if it is one


class TiktokenBackend(TokenizerBackend):
    def __init__(self, vocabulary: Vocabulary) -> None:
        import tiktoken  # slow to import, and work on ids does without it

        self.added, self.token_bytes = vocabulary.added, vocabulary.token_bytes
        self.add_prefix_space = vocabulary.add_prefix_space
        self.merges_as_listed, self.unknown_id = vocabulary.as_listed, vocabulary.unknown_id
        self.spells_text = self.unknown_id is None
        self._id_of_rank = vocabulary.id_of_rank
        self._merger = tiktoken.Encoding(
            "gptkern", pat_str=_WORDS, mergeable_ranks=vocabulary.ranks, special_tokens={}
        )
        n_ranks = len(self._id_of_rank)
        self._ranks_are_ids = self._id_of_rank == list(range(n_ranks)) and all(
            token.id >= n_ranks for token in self.added.values()
        )
        if self._ranks_are_ids:
            self.spell_unchecked = self._merger.decode_bytes
        self._passes = {allowed: _passes(self.added, allowed) for allowed in (False, True)}

    def encode(self, text: str, allow_special: bool) -> list[int]:
        return self._encode(text, allow_special, opens=True)

    def encode_after(self, text: str, allow_special: bool) -> list[int]:
        return self._encode(text, allow_special, opens=False)

    def encode_with_offsets(
        self, text: str, allow_special: bool
    ) -> tuple[list[int], NDArray[np.int64]]:
        if text and not self._passes[allow_special]:
            merged = self._merge(text, self.add_prefix_space)
            return merged, self._spans(merged, text)
        ids: list[int] = []
        offsets = [np.empty((0, 2), np.int64)]
        for start, end, added in self._segments(text, allow_special):
            if added:
                ids.append(added.id)
                offsets.append(np.array([[start, end]]))
            else:
                merged = self._merge(text[start:end], self.add_prefix_space)
                ids += merged
                offsets.append(start + self._spans(merged, text[start:end]))
        return ids, np.concatenate(offsets)

    def rules(self) -> object:
        added = {
            text: [token.id, token.takes_space_before, token.takes_space_after, token.whole_word]
            for text, token in self.added.items()
            if not token.special
        }
        unknown = [] if self.unknown_id is None else [self.unknown_id]
        return [self._id_of_rank, added, self.add_prefix_space, *unknown]

    def _encode(self, text: str, allow_special: bool, *, opens: bool) -> list[int]:
        if text and not self._passes[allow_special]:
            return self._merge(text, self.add_prefix_space and opens)
        ids: list[int] = []
        for start, end, added in self._segments(text, allow_special):
            prefix = self.add_prefix_space and (opens or start > 0)
            ids += [added.id] if added else self._merge(text[start:end], prefix)
        return ids

    def _segments(self, text: str, allow_special: bool) -> list[_Segment]:
        """Cuts a text into added tokens and the stretches between them."""
        segments: list[_Segment] = [(0, len(text), None)] if text else []
        for pattern in self._passes[allow_special]:
            earlier, segments = segments, []
            for start, end, token in earlier:
                parts = [(0, end - start, token)] if token else self._cut(text[start:end], pattern)
                segments += [(start + left, start + right, found) for left, right, found in parts]
        return segments

    def _cut(self, text: str, pattern: re.Pattern[str]) -> Iterator[_Segment]:
        done = 0
        for match in pattern.finditer(text):
            token = self.added[match.group()]
            start, end = match.span()
            neighbours = text[max(start - 1, 0) : start] + text[end : end + 1]
            if token.whole_word and any(map(_is_in_word, neighbours)):
                continue
            while token.takes_space_before and start > done and _is_space(text[start - 1]):
                start -= 1
            while token.takes_space_after and _is_space(text[end : end + 1]):
                end += 1
            if start > done:
                yield done, start, None
            yield start, end, token
            done = end
        if done < len(text):
            yield done, len(text), None

    def _merge(self, text: str, add_prefix_space: bool) -> list[int]:
        if add_prefix_space and not text.startswith(" "):
            text = " " + text
        id_of_rank, ranks = self._id_of_rank, self._merger.encode_ordinary(text)
        if self._ranks_are_ids:
            return ranks
        ids = [id_of_rank[rank] for rank in ranks]
        if -1 not in ids:
            return ids
        if self.unknown_id is None:
            before = self._merger.decode_bytes(ranks[: ids.index(-1)]).decode(errors="ignore")
            raise ValueError(
                f"text has {text[len(before)]!r}, which the tokenizer has no token for"
            )
        note_unknown(f"become {self.token_bytes[self.unknown_id].decode(errors='replace')}")
        return [self.unknown_id if id_ == -1 else id_ for id_ in ids]

    @cached_property
    def _sizes(self) -> NDArray[np.int64]:
        """By id: how many bytes of a text the token stands for."""
        sizes = np.fromiter(map(len, self.token_bytes), np.int64)
        if self.unknown_id is not None:
            sizes[self.unknown_id] = 1
        return sizes

    def _spans(self, ids: list[int], text: str) -> NDArray[np.int64]:
        data, spans = text.encode(), np.zeros((len(ids), 2), np.int64)
        ends = self._sizes.take(ids).cumsum()
        if self.add_prefix_space:
            ends -= ends[-1] - len(data)  # less a space put in front
        spans[1:, 0], spans[:, 1] = ends[:-1], ends
        if len(data) > len(text):  # from bytes to characters
            begun = np.append(0, np.cumsum(np.frombuffer(data, np.uint8) & 0xC0 != 0x80))
            spans[:, 0], spans[:, 1] = begun[spans[:, 0] + 1] - 1, begun[ends]
        return spans


def _passes(added: dict[str, AddedToken], allow_special: bool) -> list[re.Pattern[str]]:
    """As in the tokenizers library, normalized tokens are looked for in what the others leave."""
    sought = {text: token for text, token in added.items() if allow_special or not token.special}
    patterns = (
        any_of(text for text, token in sought.items() if token.normalized == normalized)
        for normalized in (False, True)
    )
    return [pattern for pattern in patterns if pattern]


def any_of(texts: Iterable[str]) -> re.Pattern[str] | None:
    """Matches the leftmost of the texts and, of those that start there, the longest."""
    choices = [re.escape(text) for text in sorted(texts, key=len, reverse=True)]
    return re.compile("|".join(choices)) if choices else None


def _is_space(character: str) -> bool:
    """As Unicode has it, which the tokenizers library follows. Python counts four more."""
    return character.isspace() and character not in "\x1c\x1d\x1e\x1f"


def _is_in_word(character: str) -> bool:
    r"""Unicode's \w, which unlike Python's has combining marks and joiners."""
    category = unicodedata.category(character)
    return category[0] in "LM" or category in ("Nd", "Nl", "Pc") or character in "\u200c\u200d"
