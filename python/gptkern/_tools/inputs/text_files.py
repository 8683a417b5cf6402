"""Reading a user's text file, or standard input."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

MAX_BYTES = 2**30
_PIECE_BYTES = 2**20


def display_name(source: str) -> str:
    return "standard input" if source == "-" else source


def read_bytes(source: str, limit: int = MAX_BYTES) -> bytes:
    """The content of a file, or of standard input for "-"."""
    too_large = ValueError(f"{display_name(source)} is larger than {limit:,} bytes; split it")
    if source != "-" and Path(source).stat().st_size > limit:
        raise too_large
    content = io.BytesIO()
    if source == "-" and sys.stdin is None:
        raise OSError("standard input is closed")
    with nullcontext(sys.stdin.buffer) if source == "-" else Path(source).open("rb") as file:
        # A pipe has no size, and read(limit) would set that much memory aside for any input.
        while piece := file.read(_PIECE_BYTES):
            content.write(piece)
            if content.tell() > limit:
                raise too_large
            if len(piece) < _PIECE_BYTES:
                break  # a terminal would wait for a second Ctrl-D
    return content.getvalue()


def decode(data: bytes, name: str, encoding: str | None, *, several: bool = False) -> str:
    """The text, without a byte-order mark and with every line end as a newline.

    Among `several` files, --encoding would mend this one and garble the others.
    """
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
