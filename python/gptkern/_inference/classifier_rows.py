"""Texts to classify as ids, for training, the command and Python alike."""

import numpy as np
from numpy.typing import NDArray

from gptkern._base.text import composed, with_newlines
from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._checkpoints.text_rule import TextRule
from gptkern._inference.codec import TextCodec
from gptkern._inference.long_texts import encode_in_pieces
from gptkern._text.spec import SpecialTokens


class ClassifierRows:
    def __init__(self, model: Checkpoint, rule: TextRule) -> None:
        self._codec, self._rule = TextCodec(model), rule
        self._specials = specials = SpecialTokens() if rule.plain else model.tokenizer.specials()
        self._pad_id = None if rule.plain else model.settings.get("pad_token_id")
        self._before, self._after = (
            self._codec.checked(list(ids)) for ids in (specials.before, specials.after)
        )
        context = model.config.context_length
        self.max_tokens = min(rule.max_tokens or specials.max_tokens or context, context)
        self._room = self.max_tokens - len(specials.before) - len(specials.after)
        if self._room < 1:
            raise ValueError(
                f"a context of {self.max_tokens} leaves no room for text beside the tokens that "
                "the tokenizer adds"
            )

    def encode(self, text: str) -> tuple[NDArray[np.int32], bool]:
        """The ids up to the one at which the head reads, and whether the text was cut."""
        if self._rule.trim:
            text = composed(text).strip()
            if not self._rule.plain:
                text = with_newlines(text)
        pieces = encode_in_pieces(self._codec, text, self._rule.allow_special)
        ids = np.concatenate([piece for _, piece in pieces])
        kept = ids[-self._room :] if self._specials.cuts_start else ids[: self._room]
        row = self._codec.or_start(np.concatenate([self._before, kept, self._after]))
        # transformers reads at the last id that is not its pad token, even if that is an added end.
        last = np.flatnonzero(row != self._pad_id).max(initial=0)
        return row[: last + 1], len(kept) < len(ids)
