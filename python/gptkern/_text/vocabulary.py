"""Reads a byte-level BPE vocabulary from Hugging Face's tokenizer files."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

END_OF_TEXT = "<|endoftext|>"

# The files spell each byte as a visible character: itself if it is one, or else one from U+0100 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_INVISIBLE = sorted(set(range(256)).difference(_VISIBLE))
_BYTE_OF = dict(zip([*_VISIBLE, *range(256, 324)], _VISIBLE + _INVISIBLE, strict=True))
BYTE_ALPHABET = [chr(spelling) for spelling in _BYTE_OF]


@dataclass(frozen=True)
class AddedToken:
    """A token that is cut out of the text before the rest is merged."""

    id: int
    takes_space_before: bool = False
    takes_space_after: bool = False
    whole_word: bool = False


@dataclass(frozen=True)
class Vocabulary:
    files: Mapping[str, bytes]  # what it was read from, to be written again unchanged
    token_bytes: list[bytes]  # by id
    ranks: dict[bytes, int]  # the 256 bytes, then the merges in their order
    id_of_rank: list[int]  # -1 for a byte that has no token
    added: dict[str, AddedToken]
    add_prefix_space: bool


def read_vocabulary(files: Mapping[str, bytes]) -> Vocabulary:
    """Takes tokenizer.json, or else vocab.json and merges.txt with the files that add to them."""
    read = _read_single_file if "tokenizer.json" in files else _read_separate_files
    ids, merges, added, add_prefix_space = read(files)
    if END_OF_TEXT in ids:
        added.setdefault(END_OF_TEXT, AddedToken(ids[END_OF_TEXT]))
    added.pop("", None)

    by_id = {id_: _spelled_bytes(token) for token, id_ in ids.items()}
    by_id |= {token.id: text.encode() for text, token in added.items()}
    try:
        token_bytes = [by_id[id_] for id_ in range(len(by_id))]
    except KeyError as gap:
        raise ValueError(f"no token has the id {gap}") from None

    # tiktoken merges in the order of the numbers that it is given, which ids need not follow.
    ranks = {bytes([byte]): rank for rank, byte in enumerate(_BYTE_OF.values())}
    id_of_rank = [ids.get(character, -1) for character in BYTE_ALPHABET]
    for merge in merges:
        id_ = ids.get(merge.replace(" ", "") if isinstance(merge, str) else "".join(merge))
        if id_ is None:
            raise ValueError(f"the merge {merge!r} makes a token that is not in the vocabulary")
        if ranks.setdefault(token_bytes[id_], len(id_of_rank)) == len(id_of_rank):
            id_of_rank.append(id_)
    return Vocabulary(files, token_bytes, ranks, id_of_rank, added, add_prefix_space)


_Parts = tuple[dict[str, int], list[Any], dict[str, AddedToken], bool]


def _read_single_file(files: Mapping[str, bytes]) -> _Parts:
    tokenizer = _parse(files, "tokenizer.json")
    model, splitter = tokenizer["model"], tokenizer.get("pre_tokenizer") or {}
    unsupported = {
        "a model other than BPE": model.get("type", "BPE") != "BPE",
        "a normalizer": tokenizer.get("normalizer"),
        "a pre_tokenizer other than GPT-2's ByteLevel": (
            splitter.get("type") != "ByteLevel" or not splitter.get("use_regex", True)
        ),
        **{
            option: model.get(option)
            for option in ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
        },
    }
    for feature, used in unsupported.items():
        if used:
            raise ValueError(f"tokenizer.json has {feature}, which is not supported")
    added = _added_tokens(tokenizer.get("added_tokens", []))
    return model["vocab"], model["merges"], added, bool(splitter.get("add_prefix_space"))


def _read_separate_files(files: Mapping[str, bytes]) -> _Parts:
    lines = files["merges.txt"].decode("utf-8-sig").splitlines()
    merges = [line for line in lines if line and not line.startswith("#version")]
    settings = _parse(files, "tokenizer_config.json")
    added = {text: AddedToken(id_) for text, id_ in _parse(files, "added_tokens.json").items()}
    described = settings.get("added_tokens_decoder", {})
    added |= _added_tokens({**entry, "id": int(id_)} for id_, entry in described.items())
    return _parse(files, "vocab.json"), merges, added, bool(settings.get("add_prefix_space"))


def _added_tokens(entries: Iterable[Mapping[str, Any]]) -> dict[str, AddedToken]:
    options = ("lstrip", "rstrip", "single_word")
    return {
        entry["content"]: AddedToken(entry["id"], *(bool(entry.get(name)) for name in options))
        for entry in entries
    }


def _parse(files: Mapping[str, bytes], name: str) -> Any:
    try:
        return json.loads(files.get(name, b"{}"))
    except ValueError as error:
        raise ValueError(f"{name} is not valid JSON: {error}") from None


def _spelled_bytes(token: str) -> bytes:
    try:
        return token.translate(_BYTE_OF).encode("latin-1")
    except UnicodeEncodeError:  # a special token, which is stored as plain text
        return token.encode()
