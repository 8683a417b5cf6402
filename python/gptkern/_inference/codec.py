"""A model's use of its tokenizer, which is built only when text first needs it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import checks
from gptkern._base.errors import CheckpointError
from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._checkpoints.generation_config import end_ids
from gptkern._text.backend import TokenizerBackend, checked_text
from gptkern.tokenizer import Tokenizer

WITHOUT_START = "pass bos=False (--no-bos)"  # the advice for a model that has no start token


def last_id(ids: ArrayLike) -> int | None:
    row = np.asarray(ids)
    return int(row[-1]) if row.size else None


class TextCodec:
    def __init__(self, model: Checkpoint) -> None:
        self._config, self._source = model.config, model.tokenizer
        self._model = replace(model, tensors={})

    @property
    def tokenizer(self) -> Tokenizer:
        return self._source.load_for(self._config)

    @property
    def backend(self) -> TokenizerBackend:
        return self.tokenizer._backend

    @property
    def eos_id(self) -> int | None:
        return self._source.eos_id(self._config)

    @property
    def bos_id(self) -> int | None:
        return self._source.bos_id(self._config)

    @cached_property
    def end_ids(self) -> tuple[int, ...]:
        """Every id at which generation stops, with `eos_id` first."""
        return end_ids(self._model)

    @property
    def prompt_start(self) -> tuple[int, ...]:
        """What transformers' tokenizer puts before every text."""
        return self._source.specials().before

    @property
    def n_choices(self) -> int:
        """The number of ids that stand for text; any others pad the vocabulary."""
        return min(self.tokenizer.vocab_size, self._config.vocab_size)

    def start_id(self, otherwise: str = "give it a text that is not empty") -> int:
        if (bos_id := self.bos_id) is None:
            raise ValueError(f"this model has no start token; {otherwise}")
        return bos_id

    def encode(self, text: str, allow_special: bool = False) -> NDArray[np.int32]:
        return self.checked(self.tokenizer.encode(text, allow_special=allow_special))

    def encode_prompt(self, text: str, allow_special: bool = False) -> NDArray[np.int32]:
        """`encode`, behind the tokenizer's start token unless the text begins with that."""
        ids, start = self.tokenizer.encode(text, allow_special=allow_special), [*self.prompt_start]
        return self.checked(ids if ids[: len(start)] == start else start + ids)

    def encode_after(self, text: str, allow_special: bool = False) -> NDArray[np.int32]:
        """For text that follows other tokens: no space is put before it that it does not have."""
        allow_special = checks.flag("allow_special", allow_special)
        return self.checked(self.backend.encode_after(checked_text(text), allow_special))

    def encode_cut(self, before: Sequence[int], text: str) -> NDArray[np.int32]:
        """Ids that add this text, which is what a stop string left of a token, to `before`.

        A normalizer would respell it, and WordPiece would make it a new word. Then it is put
        together from the longest tokens that fit.
        """
        row = self.encode_after(text)
        if self.continuation(before, row) == text:
            return row
        id_of = {token: id_ for id_, token in enumerate(self.backend.token_bytes[: self.n_choices])}
        ids, rest = [], text.encode()
        if self.backend.token_bytes[before[-1]].endswith(b" "):  # which it held back
            rest = rest.removeprefix(b" ")
        while end := next((n for n in range(len(rest), 0, -1) if rest[:n] in id_of), 0):
            ids.append(id_of[rest[:end]])
            rest = rest[end:]
        return row if rest.strip() else self.checked(ids)

    def continuation(self, prompt_ids: ArrayLike, new_ids: ArrayLike) -> str:
        """The text that new ids add to a prompt's."""
        data = self.backend.spell(np.asarray(new_ids).tolist(), last_id(prompt_ids))
        return data.decode(errors="replace")

    def continuation_at_hand(self, prompt_ids: ArrayLike, new_ids: list[int]) -> str | None:
        """The same, or None where there is none to be had without the network."""
        tokenizer = self._tokenizer_at_hand()
        if tokenizer is None or max([last_id(prompt_ids) or 0, *new_ids]) >= tokenizer.vocab_size:
            return None
        return self.continuation(prompt_ids, new_ids)

    def checked(self, ids: list[int]) -> NDArray[np.int32]:
        """The tokenizer's ids as the engine takes them."""
        if ids and max(ids) >= self._config.vocab_size:
            raise ValueError(
                f"text has the token {self.tokenizer.token_text(max(ids))!r} (id {max(ids)}), but "
                f"the model has only {self._config.vocab_size} ids: the tokenizer does not fit it"
            )
        return np.array(ids, np.int32)

    def or_start(self, row: NDArray[np.int32]) -> NDArray[np.int32]:
        """A prompt as it is fed: an empty one becomes the start token."""
        return row if len(row) else np.array([self.start_id()], np.int32)

    def token_name(self, id_: int) -> str:
        """How a template writes a token."""
        return self.tokenizer._specials.added.get(id_) or self.tokenizer.token_text(id_)

    def labels(self, ids: NDArray[np.integer]) -> list[str]:
        """Each id's text, or "<id>" where there is none to be had without the network."""
        tokenizer = self._tokenizer_at_hand()
        label = {
            id_: tokenizer.token_text(id_)
            if tokenizer and id_ < tokenizer.vocab_size
            else f"<{id_}>"
            for id_ in set(ids.tolist())
        }
        return [label[id_] for id_ in ids.tolist()]

    def _tokenizer_at_hand(self) -> Tokenizer | None:
        with suppress(CheckpointError, ImportError):  # work on ids goes on without a tokenizer
            return self.tokenizer if self._source.at_hand else None
        return None
