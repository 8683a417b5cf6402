"""Text shaded by surprisal, for a terminal, a page or a notebook."""

import html
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from rich.style import Style
from rich.text import Text

from gptkern._base.printable import printable

# A text as the pieces that were scored, each with the space before it, and their bits.
Shaded: TypeAlias = tuple[Sequence[str], Iterable[float]]

# One scale for every text, so that pictures can be compared.
DARKEST_BITS = 20
_LIGHT, _MIDDLE, _DARK = (255, 255, 255), (253, 190, 110), (235, 85, 60)
# For a terminal of 16 colours, where the nearest to orange is grey.
_FEW_SHADES = ("bright_white", "bright_yellow", "yellow", "bright_red", "red")
_KEY = range(0, DARKEST_BITS + 1, 5)
_KEY_LABELS = [f"{bits}+" if bits == DARKEST_BITS else str(bits) for bits in _KEY]


def _share(bits: float) -> float:
    return 0.0 if math.isnan(bits) else min(max(bits / DARKEST_BITS, 0.0), 1.0)


def colour(bits: float) -> str:
    level = 2 * _share(bits)
    low, high, share = (_LIGHT, _MIDDLE, level) if level < 1 else (_MIDDLE, _DARK, level - 1)
    channels = (round(a + (b - a) * share) for a, b in zip(low, high, strict=True))
    return "#" + bytes(channels).hex()


def terminal_text(pieces: Sequence[str], bits: Iterable[float], *, few_colours: bool) -> Text:
    text = Text()
    for piece, value in zip(pieces, bits, strict=True):
        shade = _FEW_SHADES[round(_share(value) * 4)] if few_colours else colour(value)
        text.append(printable(piece, keep="\n\t"), Style(color="#000000", bgcolor=shade))
    return text


def terminal_key(*, few_colours: bool) -> Text:
    labels = [f" {label} " for label in _KEY_LABELS]
    return Text("bits ") + terminal_text(labels, _KEY, few_colours=few_colours)


def html_fragment(pieces: Sequence[str], bits: Iterable[float]) -> str:
    """One text and the key. The class names keep a notebook from reading $x$ as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{_paragraph(pieces, bits)}{_key()}</div>'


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
        f"<h1>{heading}</h1>\n<p><small>{_escaped(description)}</small></p>\n{_key()}\n<ol>\n"
    )
    for label, text in texts:
        caption = f"<small><b>{_escaped(label)}</b></small>" if label else ""
        yield f"<li>{caption}{_paragraph(*text)}</li>\n"
    yield "</ol>\n</html>\n"


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _paragraph(pieces: Sequence[str], bits: Iterable[float]) -> str:
    style = "white-space:pre-wrap;overflow-wrap:anywhere;line-height:1.7;margin:.4em 0"
    return f'<p style="{style}">{_spans(pieces, bits)}</p>'


def _key() -> str:
    swatches = _spans([f"\xa0\xa0{label}\xa0\xa0" for label in _KEY_LABELS], _KEY)
    return f'<p style="font-size:smaller">Surprisal in bits: {swatches}</p>'


def _spans(pieces: Sequence[str], bits: Iterable[float]) -> str:
    def span(piece: str, value: float) -> str:
        shown = html.escape(printable(piece, keep="\n\t")).replace("\n", "\u21b5\n")
        # Some notebooks look for $...$ in the page's source.
        shown = shown.replace("$", "<span>&#36;</span>")
        style = f"background:{colour(value)};color:#000;padding:.15em 0"
        title = "not scored" if math.isnan(value) else f"{value:.2f} bits"
        return f'<span style="{style}" title="{title}">{shown}</span>'

    return "".join(span(piece, value) for piece, value in zip(pieces, bits, strict=True))
