"""Files that gzip or zstd has packed, as the end of their name says."""

import gzip
import sys
import zlib
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, Literal, cast

from gptkern._base.extras import extra

_ZSTD = (".zst", ".zstd")
# As a power of two. The library stops at 27, and large corpora are packed with `zstd --long=31`.
_LARGEST_ZSTD_WINDOW = 31


def is_packed(name: str) -> bool:
    return Path(name).suffix.lower() in (".gz", *_ZSTD)


def inner_suffix(name: str) -> str:
    """The one that names the format: .csv, for a.csv and for a.CSV.gz."""
    return Path(Path(name).stem if is_packed(name) else name).suffix.lower()


def wrapped(
    file: BinaryIO, name: str, mode: Literal["rb", "wb"]
) -> AbstractContextManager[BinaryIO]:
    if not is_packed(name):
        return nullcontext(file)
    if not name.lower().endswith(_ZSTD):
        return cast(BinaryIO, gzip.GzipFile("", mode, 6, file, mtime=0))
    window = {zstd().DecompressionParameter.window_log_max: _LARGEST_ZSTD_WINDOW}
    return cast(BinaryIO, zstd().ZstdFile(file, mode, options=window if mode == "rb" else None))


def errors(name: str) -> tuple[type[Exception], ...]:
    """What reading the file raises if it is damaged. A missing extra is an error here already."""
    if name.lower().endswith(_ZSTD):
        return EOFError, zstd().ZstdError
    return EOFError, gzip.BadGzipFile, zlib.error


def zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        with extra("zstd", "a .zst file"):
            from backports import zstd
    return zstd
