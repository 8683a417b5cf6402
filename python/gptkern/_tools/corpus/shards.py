"""A job's inputs, each cut into numbered parts."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from gptkern._base.batches import by_size
from gptkern._tools.inputs import text_files
from gptkern._tools.inputs.streams import Stream


class Survey(NamedTuple):
    """What one pass over a file learns. The digest is of its lines, however it is compressed."""

    sha256: str
    n_bytes: int
    n_lines: int
    n_parts: int


class Shard(NamedTuple):
    stream: Stream
    stamp: tuple[int, int]
    survey: Survey

    def parts(self, part_bytes: int) -> Iterator[list[bytes]]:
        """As many as the survey found."""
        parts = by_size(self.stream.lines(), len, part_bytes)
        for _ in range(self.survey.n_parts):
            lines = next(parts, [])
            if text_files.stamp(path := self.stream.path) != self.stamp:
                raise ValueError(f"the input {path} changed while it was being scored")
            yield lines


def surveyed(stream: Stream, part_bytes: int) -> Shard:
    stamp, digest = text_files.stamp(stream.path), hashlib.sha256()
    n_bytes = n_lines = n_parts = 0
    for lines in by_size(stream.lines(), len, part_bytes):
        content = b"".join(lines)
        digest.update(content)
        n_bytes += len(content)
        n_lines += len(lines)
        n_parts += 1
    return Shard(stream, stamp, Survey(digest.hexdigest(), n_bytes, n_lines, n_parts))
