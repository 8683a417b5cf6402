"""Texts shaded by surprisal, for a terminal or as a page."""

import html
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from rich.console import Console
from rich.style import Style
from rich.text import Text

from gptkern import Word
from gptkern._base.printable import printable
from gptkern._base.shading import KEY, KEY_LABELS, colour, darkness, html_key, html_paragraph
from gptkern._tools.cli.output import print_note, write

Shaded = tuple[Sequence[str], Iterable[float]]  # the pieces of a text, and their bits

# For a terminal of 16 colours, where the nearest to orange is grey.
_FEW_SHADES = ("bright_white", "bright_yellow", "yellow", "bright_red", "red")


def shaded(texts: Iterable[Sequence[str]], scores: Iterable[list[Word]]) -> Iterator[Shaded]:
    """A word's shade covers the space after it, so that no line begins with one."""
    for spelled, words in zip(texts, scores, strict=True):
        spaces = [" " * after.startswith(" ") for after in (*spelled, " ")[1:]]
        pieces = [word.word + space for word, space in zip(words, spaces, strict=True)]
        yield pieces, [word.surprisal for word in words]


def print_shaded(labels: Sequence[str], texts: Iterable[Shaded]) -> None:
    console = Console(force_terminal=True)  # the shades are the result, in a pipe too
    if console.no_color or console.color_system is None:
        print_note("NO_COLOR or TERM allows no colours, so nothing is shaded; --html writes a page")
    few = console.color_system not in ("256", "truecolor")
    lines = (
        Text(printable(label and f"{label}: ")) + _terminal_text(*text, few_colours=few)
        for label, text in zip(labels, texts, strict=True)
    )
    for line in chain(lines, [Text(), _terminal_key(few_colours=few)]):
        with console.capture() as captured:  # rich itself would meet a closed pipe with status 1
            console.print(line)
        write(captured.get())


def _terminal_text(pieces: Sequence[str], bits: Iterable[float], *, few_colours: bool) -> Text:
    text = Text()
    for piece, value in zip(pieces, bits, strict=True):
        shade = _FEW_SHADES[round(darkness(value) * 4)] if few_colours else colour(value)
        text.append(printable(piece, keep="\n\t"), Style(color="#000000", bgcolor=shade))
    return text


def _terminal_key(*, few_colours: bool) -> Text:
    labels = [f" {label} " for label in KEY_LABELS]
    return Text("bits ") + _terminal_text(labels, KEY, few_colours=few_colours)


def html_page(title: str, description: str, texts: Iterable[tuple[str, Shaded]]) -> Iterator[str]:
    """A page that loads nothing and runs nothing. Each text comes with a label, or with ""."""
    heading = _escaped(title)
    yield (
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{heading}</title>\n"
        "<style>body { font-family: system-ui, sans-serif; max-width: 50em; margin: 2em auto; "
        "padding: 0 1em } h1 { font-size: 1.3em } li::marker, small { color: #555 } "
        "li { margin: .8em 0 } h1, small { overflow-wrap: anywhere }</style>\n"
        f"<h1>{heading}</h1>\n<p><small>{_escaped(description)}</small></p>\n{html_key()}\n<ol>\n"
    )
    for label, text in texts:
        caption = f"<small><b>{_escaped(label)}</b></small>" if label else ""
        yield f"<li>{caption}{html_paragraph(*text)}</li>\n"
    yield "</ol>\n</html>\n"


def _escaped(text: str) -> str:
    return html.escape(printable(text))
