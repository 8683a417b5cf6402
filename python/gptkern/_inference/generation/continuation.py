"""Turns generated ids into pieces of text, up to a stop string."""

import codecs
from collections.abc import Sequence

from numpy.typing import ArrayLike

from gptkern._inference.codec import last_id
from gptkern.tokenizer import Tokenizer


class Continuation:
    """One row's text as it arrives. Its pieces join to the whole text, cut at the earliest stop."""

    def __init__(self, tokenizer: Tokenizer, prompt_ids: ArrayLike, stops: Sequence[str]) -> None:
        self.stopped = False
        self._backend = tokenizer._backend
        self._previous = last_id(prompt_ids)
        self._stops = stops
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""

    def add(self, token_id: int) -> str:
        """Returns the text that is now certain: whole characters that no stop can take back."""
        data = self._backend.spell([token_id], self._previous)
        self._previous = token_id
        return self._release(data, last=False)

    def finish(self) -> str:
        """Returns what was held back."""
        return self._release(b"", last=True)

    def _release(self, data: bytes, *, last: bool) -> str:
        if self.stopped:
            return ""
        text = self._held + self._decoder.decode(data, last)
        match = min((text.find(stop) for stop in self._stops if stop in text), default=None)
        undecided = len(text) if last else self._start_of_unfinished_stop(text)
        # A finished match still waits for a longer stop that may have begun before it.
        if match is not None and match <= undecided:
            self.stopped = True
            return text[:match]
        self._held = text[undecided:]
        return text[:undecided]

    def _start_of_unfinished_stop(self, text: str) -> int:
        for start in range(len(text)):
            tail = text[start:]
            if any(stop.startswith(tail) for stop in self._stops):
                return start
        return len(text)
