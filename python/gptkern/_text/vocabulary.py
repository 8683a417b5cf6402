"""A byte-level BPE vocabulary in the form that tiktoken takes, where that gives the same ids."""

import codecs
import hashlib
import io
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import count, pairwise

from gptkern._text.spec import AddedToken, TokenizerSpec, is_gpt2s_kind

# The files spell each byte as a visible character: itself if it is one, or else one from U+0100 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_INVISIBLE = sorted(set(range(256)).difference(_VISIBLE))
_BYTE_OF = dict(zip([*_VISIBLE, *range(256, 324)], _VISIBLE + _INVISIBLE, strict=True))
BYTE_ALPHABET = [chr(spelling) for spelling in _BYTE_OF]
_CHARMAP = {byte: byte for byte in _INVISIBLE} | _BYTE_OF

# GPT-2's merges pass `merges_agree`. A test shows that, so that no load has to.
GPT2_MERGES_SHA256 = "04e3597d7996f292ca9b8b7285ca4d58a6ae171ac47d73fc7140ceb0c7a6bbc0"


@dataclass(frozen=True)
class Vocabulary:
    token_bytes: list[bytes]  # by id
    ranks: dict[bytes, int]  # the 256 bytes, then the merges in their order
    id_of_rank: list[int]  # -1 for a byte that has no token
    added: dict[str, AddedToken]
    add_prefix_space: bool
    unknown_id: int | None  # stands for each byte that has no token
    as_listed: bool  # whether each merge's token has a rank, in the order in which they first come


def read_vocabulary(spec: TokenizerSpec) -> Vocabulary | None:
    """None if tiktoken might give other ids than the tokenizers library does."""
    if not is_gpt2s_kind(spec.steps):
        return None
    model = spec.steps["model"]
    ids = model["vocab"]
    by_id = dict(zip(ids.values(), _all_spelled_bytes(ids), strict=True))
    with_added = by_id | {token.id: text.encode() for text, token in spec.added.items()}
    try:
        token_bytes = list(map(with_added.__getitem__, range(len(with_added))))
    except KeyError as gap:
        raise ValueError(f"no token has the id {gap}") from None

    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]

    digest = hashlib.sha256("\n".join(merges).encode()).hexdigest()
    as_listed = digest == GPT2_MERGES_SHA256 or merges_agree(merges)
    if not as_listed:
        listed = list(dict.fromkeys(merge.replace(" ", "") for merge in merges))
        merges = _merges_in_use(merges, listed)
        as_listed = [merge.replace(" ", "") for merge in merges] == listed

    # tiktoken merges in the order of the numbers that it is given, which ids need not follow.
    ranks = {bytes([byte]): rank for rank, byte in enumerate(_BYTE_OF.values())}
    id_of_rank = [ids.get(character, -1) for character in BYTE_ALPHABET]
    made = [ids.get(merge.replace(" ", "")) for merge in merges]
    if None in made:
        merge = merges[made.index(None)]
        raise ValueError(f"the merge {merge!r} makes a token that is not in the vocabulary")
    ranks.update(zip(map(by_id.__getitem__, made), count(len(id_of_rank))))
    id_of_rank += made

    lacks_bytes = -1 in id_of_rank
    if lacks_bytes and (model.get("fuse_unk") or model.get("byte_fallback")):
        return None
    unknown_id = ids.get(model.get("unk_token")) if lacks_bytes else None
    prefix = bool(spec.steps["pre_tokenizer"].get("add_prefix_space"))
    return Vocabulary(token_bytes, ranks, id_of_rank, spec.added, prefix, unknown_id, as_listed)


def _merges_in_use(merges: list[str], tokens: list[str]) -> list[str]:
    """Those that are the last step in building one of their tokens from its own bytes.

    No text uses any other: two halves that meet in a text also meet when their bytes stand alone.
    So tiktoken, given only these, gives the ids of the whole list.
    """
    rank_of = {merge: rank for rank, merge in enumerate(merges)}  # of two equal ones, the later
    last_steps = []
    for token in tokens:
        parts = list(token)
        while len(parts) > 1:
            ranks = [rank_of.get(" ".join(pair), len(merges)) for pair in pairwise(parts)]
            if (rank := min(ranks)) == len(merges):
                break
            at = ranks.index(rank)
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
            if len(parts) == 1:
                last_steps.append(rank)
    return [merges[rank] for rank in sorted(last_steps)]


def merges_agree(merges: list[str]) -> bool:
    """Whether tiktoken, which joins any two neighbours that make a token, follows these merges.

    It does if the merges build each token from its own bytes: then no other pair that spells the
    token ever stands side by side. The two halves are built, by induction, so only a merge across
    their seam can get in the way. This takes the halves apart, latest merge first, to look for one.
    That is quicker than `_merges_in_use`, which nearly every list can do without.
    """
    rank_of = dict.fromkeys(BYTE_ALPHABET, -1)
    halves: dict[str, tuple[str, str]] = {}
    for rank, merge in enumerate(merges):
        left, _, right = merge.partition(" ")
        token, pair = left + right, (left, right)
        if left not in rank_of or right not in rank_of or token in rank_of:
            return False
        while left in halves or right in halves:
            if rank_of[left] > rank_of[right]:
                limit, left = rank_of[left], halves[left][1]
            else:  # of two equal merges, that on the left comes first
                limit, right = rank_of[right] + 1, halves[right][0]
            if halves.get(left + right) == (left, right) and rank_of[left + right] < limit:
                return False
        rank_of[token], halves[token] = rank, pair
    return True


def _all_spelled_bytes(tokens: Collection[str]) -> Iterable[bytes]:
    """In one call, where all have a character for each byte."""
    try:
        data = codecs.charmap_encode("".join(tokens), "strict", _CHARMAP)[0]
    except UnicodeEncodeError:
        return map(spelled_bytes, tokens)
    return map(io.BytesIO(data).read, map(len, tokens))


def spelled_bytes(token: str) -> bytes:
    try:
        return codecs.charmap_encode(token, "strict", _CHARMAP)[0]
    except UnicodeEncodeError:  # a special token, which is stored as plain text
        return token.encode()
