"""Reading a user's text file, or standard input."""

import io
import sys
from pathlib import Path

MAX_BYTES = 2**30


def display_name(source: str) -> str:
    return "standard input" if source == "-" else source


def read_bytes(source: str, limit: int | None = MAX_BYTES) -> bytes:
    """The content of a file, or of standard input for "-"."""
    size = -1 if limit is None else limit + 1
    if source == "-":
        data = sys.stdin.buffer.read(size)
    else:
        with Path(source).open("rb") as file:
            data = file.read(size)
    if limit is not None and len(data) > limit:
        raise ValueError(f"{display_name(source)} is larger than {limit:,} bytes; split it")
    return data


def decode(data: bytes, name: str, encoding: str | None) -> str:
    """The text, without a byte-order mark and with every line end as a newline."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding or "utf-8").read()
    except LookupError:
        raise ValueError(
            f"--encoding must name a text encoding, such as cp1252 or utf-16, not {encoding!r}"
        ) from None
    except UnicodeError as error:
        raise ValueError(
            f"{name} is not {encoding or 'UTF-8'} text ({error}); name its encoding with "
            "--encoding, such as cp1252 or utf-16, or save it as UTF-8"
        ) from None
    return text.removeprefix("\ufeff")
