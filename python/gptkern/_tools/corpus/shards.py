"""JSON Lines files, plain or compressed, read as a stream of numbered parts."""

import codecs
import gzip
import hashlib
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, cast

from gptkern._base.batches import by_size
from gptkern._base.extras import extra
from gptkern._tools.inputs.formats import names_another_format

# Part boundaries follow from this limit, so it is part of the stored format.
MAX_LINE_BYTES = 2**26
# As a power of two. The library stops at 27, and large corpora are packed with `zstd --long=31`.
_LARGEST_ZSTD_WINDOW = 31


class Survey(NamedTuple):
    """What one pass over a file learns. The digest is of its lines, however it is compressed."""

    sha256: str
    n_bytes: int
    n_lines: int
    n_parts: int


def check_output_name(name: Path) -> None:
    packed = name.suffix.lower() in (".gz", ".zst", ".zstd")
    if names_another_format(name.stem if packed else name.name):
        raise ValueError(
            f"the lines that are kept are JSON Lines, which does not fit the name {name}; end it "
            "in .jsonl, .jsonl.gz or .jsonl.zst"
        )


def compressed(
    file: BinaryIO, name: Path, mode: Literal["rb", "wb"]
) -> AbstractContextManager[BinaryIO]:
    """Wraps `file` in the compression that its name ends with, if any."""
    suffix = name.suffix.lower()
    if suffix == ".gz":
        return cast(BinaryIO, gzip.GzipFile("", mode, 6, file, mtime=0))
    if suffix in (".zst", ".zstd"):
        zstd = _zstd()
        window = {zstd.DecompressionParameter.window_log_max: _LARGEST_ZSTD_WINDOW}
        return cast(BinaryIO, zstd.ZstdFile(file, mode, options=window if mode == "rb" else None))
    if suffix in (".bz2", ".xz", ".zip", ".parquet"):
        raise ValueError(f"{name}: {suffix} is not supported; use JSON Lines, plain, .gz or .zst")
    return nullcontext(file)


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        with extra("zstd", "a .zst file"):
            from backports import zstd
    return zstd


def read_lines(path: Path) -> Iterator[bytes]:
    """Each line with its end. Of one past the limit, only enough is kept to show that it is."""
    damage: tuple[type[Exception], ...] = (EOFError, gzip.BadGzipFile, zlib.error)
    if path.suffix.lower() in (".zst", ".zstd"):
        damage += (_zstd().ZstdError,)
    try:
        with path.open("rb") as raw, compressed(raw, path, "rb") as file:
            mark = codecs.BOM_UTF8
            while line := file.readline(MAX_LINE_BYTES + 1):
                rest = line
                while len(line) > MAX_LINE_BYTES and rest and not rest.endswith(b"\n"):
                    rest = file.readline(2**20)
                yield line if len(line) > MAX_LINE_BYTES else line.removeprefix(mark)
                mark = b""
    except damage as error:
        raise ValueError(f"{path} is cut short or damaged: {error}") from None


def read_parts(path: Path, part_bytes: int) -> Iterator[list[bytes]]:
    return by_size(read_lines(path), len, part_bytes)


def survey(path: Path, part_bytes: int) -> Survey:
    digest = hashlib.sha256()
    n_bytes = n_lines = n_parts = 0
    for lines in read_parts(path, part_bytes):
        if not n_parts:
            _check_form(path, lines[0])
        content = b"".join(lines)
        digest.update(content)
        n_bytes += len(content)
        n_lines += len(lines)
        n_parts += 1
    return Survey(digest.hexdigest(), n_bytes, n_lines, n_parts)


def _check_form(path: Path, first_line: bytes) -> None:
    """Refuses a file in which every line would fail."""
    if first_line.strip() == b"[":
        raise ValueError(f"{path} is one JSON array; save it as JSON Lines, an object a line")
    if first_line.strip() == b"{":
        raise ValueError(f"{path} is one JSON object; save its documents as JSON Lines, one a line")
    named_as_table = {suffix.lower() for suffix in path.suffixes[-2:]} & {".csv", ".tsv", ".xlsx"}
    if named_as_table and not first_line.lstrip().startswith(b"{"):
        raise ValueError(
            f"{path} is a {min(named_as_table)[1:].upper()} table, but a corpus is JSON Lines, an "
            "object a line; convert it, or score the table with `gptkern surprisal --per region`"
        )
    if first_line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError(f"{path} is UTF-16; save it as UTF-8")
    if first_line.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd")):
        raise ValueError(f"{path} is compressed; end its name in .gz or .zst")
