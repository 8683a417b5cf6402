"""Reading a user's file, unpacked, or standard input."""

import codecs
import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from gptkern._tools.inputs import compression

MAX_BYTES = 2**30
# A corpus job's parts follow from this limit, so it is part of the stored format.
MAX_LINE_BYTES = 2**26
_PIECE_BYTES = 2**20


def display_name(source: str) -> str:
    return "standard input" if source == "-" else source


def stamp(path: str | Path) -> tuple[int, int]:
    """What shows that a file has changed."""
    status = Path(path).stat()
    return status.st_size, status.st_mtime_ns


def read_bytes(source: str, limit: int = MAX_BYTES) -> bytes:
    """The content of a file, or of standard input for "-"."""
    unpacked = " when unpacked" if compression.is_packed(source) else ""
    too_large = f"{display_name(source)} is larger than {limit:,} bytes{unpacked}; split it"
    if source != "-" and Path(source).stat().st_size > limit:
        raise ValueError(too_large)
    content = io.BytesIO()
    try:
        with _opened(source) as file:
            # A pipe has no size, and read(limit) would set that much memory aside for any input.
            while piece := file.read1(_PIECE_BYTES):
                content.write(piece)
                if content.tell() > limit:
                    raise ValueError(too_large)
    except compression.errors(source) as error:
        raise _damaged(source, content.getvalue().count(b"\n"), error) from None
    return content.getvalue()


def read_lines(source: str) -> Iterator[bytes]:
    """Each line with its end. Of one past the limit, only enough is kept to show that it is."""
    n_lines = 0
    try:
        with _opened(source) as file:
            while line := file.readline(MAX_LINE_BYTES + 1):
                rest = line
                while len(line) > MAX_LINE_BYTES and rest and not rest.endswith(b"\n"):
                    rest = file.readline(_PIECE_BYTES)
                is_first = not n_lines and len(line) <= MAX_LINE_BYTES
                yield line.removeprefix(codecs.BOM_UTF8) if is_first else line
                n_lines += 1
    except compression.errors(source) as error:
        raise _damaged(source, n_lines, error) from None


@contextmanager
def _opened(source: str) -> Iterator[Any]:
    if source == "-" and sys.stdin is None:
        raise OSError("standard input is closed")
    with (
        nullcontext(sys.stdin.buffer) if source == "-" else open(source, "rb") as raw,
        compression.wrapped(raw, source, "rb") as file,
    ):
        yield file


def _damaged(source: str, n_lines: int, error: Exception) -> ValueError:
    return ValueError(
        f"{source} is cut short or damaged (reading stopped at line {n_lines + 1}): {error}"
    )


def refuse_misnamed(name: str, start: bytes) -> None:
    """For the first bytes of what should be text."""
    if start.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd")):
        raise ValueError(f"{name} is compressed; end its name in .gz or .zst, or unpack it")
    if start.startswith(b"PAR1\x15"):
        raise ValueError(f"{name} is Parquet; end its name in .parquet, or give --format parquet")


def read_text(source: str, encoding: str | None, *, several: bool) -> str:
    """The text, without a byte-order mark and with every line end as a newline.

    Among `several` files, --encoding would mend this one and garble the others.
    """
    refuse_misnamed(name := display_name(source), data := read_bytes(source))
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding or "utf-8").read()
    except LookupError:
        raise ValueError(
            f"--encoding must name a text encoding, such as cp1252 or utf-16, not {encoding!r}"
        ) from None
    except UnicodeError as error:
        advice = "name its encoding with --encoding, such as cp1252 or utf-16, or save it as UTF-8"
        if several:
            advice = "save them all as UTF-8 instead" if encoding else "save it as UTF-8"
        raise ValueError(f"{name} is not {encoding or 'UTF-8'} text ({error}); {advice}") from None
    return text.removeprefix("\ufeff")


def split_lines(text: str) -> Iterator[str]:
    """Each line with its end, without a second copy of the text. Only a newline ends one."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))
