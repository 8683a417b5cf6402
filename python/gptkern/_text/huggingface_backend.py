"""Every tokenizer that is not of GPT-2's kind, on the tokenizers library."""

import json
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gptkern._base.extras import extra
from gptkern._text.backend import TokenizerBackend, note_unknown
from gptkern._text.classes import Json, steps
from gptkern._text.spec import AddedToken, TokenizerSpec
from gptkern._text.spelling import Spelling

_FIRST_WORD = re.compile(r"\S*")
_NO_TOKEN = "\U0010fffe"  # Unicode sets it aside as no character, so no text has it


class HuggingFaceBackend(TokenizerBackend):
    spells_text = False

    def __init__(self, spec: TokenizerSpec) -> None:
        self.added = spec.added
        self._steps = _for_library(spec.steps)
        self._variants: dict[tuple[bool, bool, bool], Any] = {}
        self._has_special = any(token.special for token in self.added.values())
        self._has_prefix = _without_prefix(self._steps) != self._steps
        whole = _build({**self._steps, "added_tokens": _entries(self.added)})
        if moved := [t for t, token in self.added.items() if whole.token_to_id(t) != token.id]:
            raise ValueError(
                f"the added token {moved[0]!r} has the id {self.added[moved[0]].id}, which does "
                "not follow those before it"
            )
        self._spelling = Spelling(whole, self._steps, self.added)
        self.token_bytes = self._spelling.token_bytes
        model = self._steps["model"]
        unknown = model.get("unk_token")
        self.unknown_id = whole.token_to_id(unknown) if unknown else model.get("unk_id")

    def encode(self, text: str, allow_special: bool) -> list[int]:
        return list(self._run(text, allow_special).ids)

    def encode_after(self, text: str, allow_special: bool) -> list[int]:
        # The first word goes without the space that would be put before a text. The rest begins
        # with white space, and is split as it is behind any other word.
        match = _FIRST_WORD.match(text)
        word, rest = (match.group(), text[match.end() :]) if match else ("", text)
        ids = list(self._run(word, allow_special, prefix=False).ids) if word else []
        if not rest:
            return ids
        lead, lead_ids = self._lead
        together = self.encode(lead + rest, allow_special)
        if together[: len(lead_ids)] == lead_ids:
            return ids + together[len(lead_ids) :]
        return ids + list(self._run(rest, allow_special, prefix=False).ids)

    def encode_with_offsets(
        self, text: str, allow_special: bool
    ) -> tuple[list[int], NDArray[np.int64]]:
        encoding = self._run(text, allow_special)
        return encoding.ids, np.array(encoding.offsets, np.int64).reshape(-1, 2)

    def rules(self) -> object:
        splitting = {key: self._steps.get(key) for key in ("normalizer", "pre_tokenizer", "model")}
        return [splitting, _entries(self.added)]

    def spell(self, ids: Sequence[int], previous: int | None) -> bytes:
        return self._spelling.spell(ids, previous)

    def word_starts(self) -> list[bool] | None:
        model = self._steps["model"]
        if model["type"] == "WordLevel" or model.get("end_of_word_suffix"):
            return [True] * len(self.token_bytes)  # a word's own tokens say that it is over
        if prefix := model.get("continuing_subword_prefix"):
            inside = {id_ for token, id_ in model["vocab"].items() if token.startswith(prefix)}
            return [id_ not in inside for id_ in range(len(self.token_bytes))]
        if not self._spelling.knows_spaces:
            return None
        starts = [token.startswith(b" ") for token in self.token_bytes]
        word = self.encode_after(f" {self._lead[0]}", False)
        return starts if word and starts[word[0]] else None

    @cached_property
    def _lead(self) -> tuple[str, list[int]]:
        """A letter that the tokenizer knows, to stand for earlier text, and its ids."""
        texts = (token.decode(errors="replace").strip() for token in self.token_bytes)
        letters = (text for text in texts if len(text) == 1 and text.isalpha())
        letter = next((text for text in letters if text == text.lower()), "a")
        return letter, list(self._run(letter, False, quiet=True).ids)

    def _run(self, text: str, allow_special: bool, prefix: bool = True, quiet: bool = False) -> Any:
        try:
            encoding = self._variant(allow_special, prefix, strict=True).encode(text)
        except Exception as error:  # the library has no classes of its own
            if _NO_TOKEN not in str(error):
                raise ValueError(f"the tokenizer cannot split the text: {error}") from error
            encoding = self._variant(allow_special, prefix).encode(text)
            lost = "are left out"
        else:
            lost = ""
            if self.unknown_id is not None and self.unknown_id in encoding.ids:
                lost = f"become {self.token_bytes[self.unknown_id].decode().strip()}"
        if lost and not quiet:
            note_unknown(lost)
        return encoding

    def _variant(self, allow_special: bool, prefix: bool = True, strict: bool = False) -> Any:
        """The library has no options for one call, and threads share a tokenizer.

        So each set of options that makes a difference gets its own, when it is first needed.
        A strict one fails on a character that BPE would drop without a word.
        """
        model = self._steps["model"]
        strict = strict and model["type"] == "BPE" and not model.get("unk_token")
        allow_special = allow_special or not self._has_special
        prefix = prefix or not self._has_prefix
        key = allow_special, prefix, strict
        if key not in self._variants:
            description = {**self._steps, "added_tokens": _entries(self.added)}
            if strict:
                description["model"] = {**model, "unk_token": _NO_TOKEN}
            if not prefix:
                description = _without_prefix(description)
            if not allow_special:
                description = _without_special(description)
            self._variants[key] = _build(description)
        return self._variants[key]


def library(purpose: str) -> Any:
    with extra("tokenizers", purpose):
        import tokenizers
    if not tokenizers.__version__.startswith("0."):  # version 1 has no offsets, and other classes
        raise ImportError(
            f"{purpose} needs tokenizers below version 1, not "
            f'{tokenizers.__version__}: pip install "gptkern[tokenizers]"'
        )
    return tokenizers


def _build(description: Json) -> Any:
    tokenizers = library("this model's tokenizer")
    try:
        return tokenizers.Tokenizer.from_str(json.dumps(description))
    except (KeyboardInterrupt, MemoryError):
        raise
    except BaseException as error:  # a damaged table makes the library panic, which is no Exception
        raise ValueError(f"the tokenizers library refuses it: {error}") from error


def _for_library(pipeline: Json) -> Json:
    model = dict(pipeline["model"])
    if model["type"] == "BPE":
        model.pop("dropout", None)  # for training: it would make the ids random
        model["merges"] = [m.split(" ") if isinstance(m, str) else m for m in model["merges"]]
    return {**pipeline, "model": model}


def _entries(added: Mapping[str, AddedToken]) -> list[Json]:
    return [
        {
            "id": token.id,
            "content": text,
            "lstrip": token.takes_space_before,
            "rstrip": token.takes_space_after,
            "single_word": token.whole_word,
            "normalized": token.normalized,
            "special": token.special,
        }
        for text, token in sorted(added.items(), key=lambda item: item[1].id)
    ]


def _without_prefix(description: Json) -> Json:
    """Puts no space, nor a mark for one, before a text."""
    keys = description.keys() & {"normalizer", "pre_tokenizer"}
    edited = {key: deepcopy(description[key]) for key in keys}
    for step in steps(edited.get("pre_tokenizer"), "ByteLevel"):
        step["add_prefix_space"] = False
    for step in steps(edited.get("pre_tokenizer"), "Metaspace"):
        step.pop("add_prefix_space", None)
        step["prepend_scheme"] = "never"
    for step in steps(edited.get("normalizer"), "Prepend"):
        step.clear()
        step.update(type="Sequence", normalizers=[])
    return {**description, **edited}


def _without_special(description: Json) -> Json:
    """Respells the special tokens, so that they keep their ids and no text matches them."""
    model = description["model"]
    hidden = {
        entry["content"]: f"{_NO_TOKEN}{entry['id']}"
        for entry in description["added_tokens"]
        if entry["special"]
    }
    vocab = model["vocab"]
    if model["type"] == "Unigram":
        vocab = [[hidden.get(piece, piece), score] for piece, score in vocab]
        in_model = {piece for piece, _ in model["vocab"]}
    else:
        in_model = set(vocab)
        if model["type"] != "BPE":  # whose merges name their tokens
            vocab = {hidden.get(token, token): id_ for token, id_ in vocab.items()}
            model = {**model, "unk_token": hidden.get(model["unk_token"], model["unk_token"])}
    entries = [
        {**entry, "content": hidden[text], "normalized": False} if text in hidden else entry
        for entry in description["added_tokens"]
        if (text := entry["content"]) not in hidden or text not in in_model
    ]
    return {**description, "model": {**model, "vocab": vocab}, "added_tokens": entries}
