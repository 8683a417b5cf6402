"""Text shaded by surprisal, as a notebook shows it."""

import html
import math
from collections.abc import Iterable, Sequence

from gptkern._base.printable import printable

# One scale for every text, so that pictures can be compared.
DARKEST_BITS = 20
_LIGHT, _MIDDLE, _DARK = (255, 255, 255), (253, 190, 110), (235, 85, 60)
KEY = range(0, DARKEST_BITS + 1, 5)
KEY_LABELS = [f"{bits}+" if bits == DARKEST_BITS else str(bits) for bits in KEY]


def darkness(bits: float) -> float:
    return 0.0 if math.isnan(bits) else min(max(bits / DARKEST_BITS, 0.0), 1.0)


def colour(bits: float) -> str:
    level = 2 * darkness(bits)
    low, high, share = (_LIGHT, _MIDDLE, level) if level < 1 else (_MIDDLE, _DARK, level - 1)
    channels = (round(a + (b - a) * share) for a, b in zip(low, high, strict=True))
    return "#" + bytes(channels).hex()


def html_fragment(pieces: Sequence[str], bits: Iterable[float]) -> str:
    """One text and the key. The class names keep a notebook from reading $x$ as mathematics."""
    content = html_paragraph(pieces, bits) + html_key()
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def html_paragraph(pieces: Sequence[str], bits: Iterable[float]) -> str:
    style = "white-space:pre-wrap;overflow-wrap:anywhere;line-height:1.7;margin:.4em 0"
    return f'<p style="{style}">{_spans(pieces, bits)}</p>'


def html_key() -> str:
    swatches = _spans([f"\xa0\xa0{label}\xa0\xa0" for label in KEY_LABELS], KEY)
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
