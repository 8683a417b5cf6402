"""Encodes a long text in pieces, since a list of ids takes ten times the memory of an array."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from gptkern._inference.codec import TextCodec

_PIECE_CHARACTERS = 2**15
# White space after a word nearly always begins a token. `_is_edge` makes sure.
_AFTER_WORD = re.compile(r"(?<=\S)[ \n]")
_EDGES_TRIED = 8
_MARGIN = 256  # characters on each side of an edge


def encode_in_pieces(
    codec: TextCodec, text: str, allow_special: bool
) -> Iterator[tuple[str, NDArray[np.int32]]]:
    """At least one piece, each with its ids. Together those are the ids of the whole text."""
    for index, piece in enumerate(_pieces(codec, text, allow_special)):
        yield piece, (codec.encode_after if index else codec.encode)(piece, allow_special)


def _pieces(codec: TextCodec, text: str, allow_special: bool) -> Iterator[str]:
    start = searched = 0
    while (searched := searched + _PIECE_CHARACTERS) < len(text):
        found = _AFTER_WORD.finditer(text, searched, searched + _PIECE_CHARACTERS)
        for edge in islice(map(re.Match.start, found), _EDGES_TRIED):
            if _is_edge(codec, text, edge, allow_special):
                yield text[start:edge]
                start = searched = edge
                break
    yield text[start:]


def _is_edge(codec: TextCodec, text: str, edge: int, allow_special: bool) -> bool:
    """Whether a cut there leaves the ids around it as they are."""
    before, after = text[max(edge - _MARGIN, 0) : edge], text[edge : edge + _MARGIN]
    encode, encode_after = codec.backend.encode, codec.backend.encode_after
    try:
        apart = encode(before, allow_special) + encode_after(after, allow_special)
        return apart == encode(before + after, allow_special)
    except ValueError:  # it is reported with the piece, if that is scored
        return True
