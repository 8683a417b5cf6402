"""Makes any text safe to show in a terminal or a plot."""

import re

_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f"  # control characters
    r"\u2028-\u202e\u2066-\u2069"  # line separators, and what reverses the direction of text
    r"\ud800-\udfff\ufffe\uffff"  # what XML, and so SVG, cannot hold
    r"\ufeff]"  # a byte-order mark, which matplotlib cannot lay out
)


def printable(text: str, keep: str = "") -> str:
    r"""Writes unsafe characters, but for those in `keep`, as escapes such as \n and \x1b."""
    return _UNSAFE.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def quoted(token: str) -> str:
    """A token with its spaces made visible."""
    return f'"{printable(token)}"'


def shortened(text: str, length: int) -> str:
    """A printable label of at most `length` characters."""
    label = printable(text)
    return label if len(label) <= length else label[: length - 1] + "\u2026"
