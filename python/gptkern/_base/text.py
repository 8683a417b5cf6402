"""What the library and the tools both know of a text."""

import re
import unicodedata

END_OF_TEXT = "<|endoftext|>"
MAX_MARKS = 1_000


def with_newlines(text: str) -> str:
    """The text with each line end a newline, as it is when read from a file."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def composed(text: str) -> str:
    """The text with each accent joined to its letter (NFC).

    macOS stores the two apart, which looks the same and scores far worse.
    """
    # Composing sorts each run of marks, in a time that grows with the square of its length.
    if len(text) > MAX_MARKS:
        marks = "".join(c for c in set(text) if unicodedata.category(c).startswith("M"))
        if marks and max(map(len, re.findall(f"[{marks}]+", text))) > MAX_MARKS:
            raise ValueError(
                f"the text that begins {text[:12]!a} has more than {MAX_MARKS:,} combining marks "
                "in a row; remove them"
            )
    return unicodedata.normalize("NFC", text)
