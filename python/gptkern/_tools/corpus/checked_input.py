"""An input that is known to hold what was scored, even if it changes while it is read."""

import hashlib
from collections.abc import Iterator
from itertools import zip_longest

from gptkern._tools.inputs.streams import Piece, Stream

_PIECE_BYTES = 2**20


class CheckedInput:
    """The manifest has one digest for the whole file, which can be compared only at its end.

    So a first pass compares that, and keeps a digest of each piece for the later ones.
    """

    def __init__(self, stream: Stream, sha256: str) -> None:
        self.path, self._stream = stream.path, stream
        self._digests = [digest for _, digest in self._pieces()]
        if (self._digests or [hashlib.sha256().hexdigest()])[-1] != sha256:
            raise ValueError(f"the input {self.path} has changed since it was scored")

    def pieces(self) -> Iterator[Piece]:
        for piece, expected in zip_longest(self._pieces(), self._digests):
            if piece is None or piece[1] != expected:
                raise ValueError(f"the input {self.path} has changed while it was being filtered")
            yield piece[0]

    def _pieces(self) -> Iterator[tuple[Piece, str]]:
        """Some rows, and the digest of the file up to their end."""
        digest = hashlib.sha256()
        for piece in self._stream.pieces(_PIECE_BYTES):
            digest.update(b"".join(piece.lines))
            yield piece, digest.hexdigest()
