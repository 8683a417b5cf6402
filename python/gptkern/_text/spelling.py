"""What each token of a tokenizers pipeline stands for, so that ids can be decoded one at a time."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gptkern._text.classes import Json, steps
from gptkern._text.spec import AddedToken
from gptkern._text.vocabulary import spelled_bytes

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_NEIGHBOUR = "a"


class Spelling:
    def __init__(self, tokenizer: Any, pipeline: Json, added: Mapping[str, AddedToken]) -> None:
        n_ids = max(tokenizer.get_vocab().values(), default=-1) + 1
        if n_ids > 2 * tokenizer.get_vocab_size():
            raise ValueError(f"most of its {n_ids:,} ids have no token")
        # A line that is twice in a vocab.txt leaves an id without a token.
        tokens = [tokenizer.id_to_token(id_) or "" for id_ in range(n_ids)]
        self.knows_spaces = True
        self._opens_with_space = self._closes_with_space = False
        if any(steps(pipeline.get("pre_tokenizer"), "ByteLevel")) or any(
            steps(pipeline.get("decoder"), "ByteLevel")
        ):
            self.token_bytes = [t.encode() if t in added else spelled_bytes(t) for t in tokens]
            return
        decode = self._decoder(tokenizer, pipeline)
        # A decoder treats a text's ends apart, so each token is decoded between two others.
        after = len(decode([_NEIGHBOUR] * 2)) - len(_NEIGHBOUR)
        texts = [decode([_NEIGHBOUR, token, _NEIGHBOUR])[1:-after] for token in tokens]
        self.token_bytes = [text.encode() for text in texts]
        if pipeline["model"].get("byte_fallback"):
            for id_, token in enumerate(tokens):
                if match := _BYTE_TOKEN.fullmatch(token):
                    self.token_bytes[id_] = bytes.fromhex(match[1])
        words = [pair for pair in zip(tokens, texts, strict=True) if pair[1].strip().isalpha()]
        self._opens_with_space = any(
            text.startswith(" ") and decode([token]) == text[1:] for token, text in words
        )
        self._closes_with_space = any(
            text.endswith(" ") and decode([token]) == text[:-1] for token, text in words
        )

    def spell(self, ids: Sequence[int], previous: int | None) -> bytes:
        data = b"".join([self.token_bytes[id_] for id_ in ids])
        if previous is None and self._opens_with_space:
            data = data.removeprefix(b" ")
        if self._closes_with_space:  # the space after a word waits for the next word
            owed = previous is not None and self.token_bytes[previous].endswith(b" ")
            data = (b" " * owed + data).removesuffix(b" ")
        return data

    def _decoder(self, tokenizer: Any, pipeline: Json) -> Callable[[list[str]], str]:
        """The tokenizer's, or else the one that undoes its way of marking words."""
        from tokenizers import decoders

        model, decoder = pipeline["model"], tokenizer.decoder
        marker = next(steps(pipeline.get("pre_tokenizer"), "Metaspace"), None)
        if decoder is None and marker:
            decoder = decoders.Metaspace(marker["replacement"])
        elif decoder is None and model.get("continuing_subword_prefix"):
            decoder = decoders.WordPiece(model["continuing_subword_prefix"])
        elif decoder is None and model.get("end_of_word_suffix"):
            decoder = decoders.BPEDecoder(model["end_of_word_suffix"])
        elif decoder is None and tokenizer.token_to_id(" ") is not None:
            decoder = decoders.Fuse()
        self.knows_spaces = decoder is not None
        return decoder.decode if decoder else " ".join
