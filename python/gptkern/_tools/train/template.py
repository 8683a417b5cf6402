"""A prompt with the names of columns in braces."""

import re
from collections.abc import Mapping

_MARKUP = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")


class Template:
    """Not `str.format`, to which a dot, a colon or a digit in a column's name means something."""

    def __init__(self, text: str) -> None:
        found = list(_MARKUP.finditer(text))
        if any(len(match[0]) == 1 for match in found):
            raise ValueError("--prompt has a brace that names no column; for a brace, write two")
        self.names = [match[1] for match in found if match[1]]
        if not self.names:
            raise ValueError('--prompt must name a column in braces, as in "Q: {question} A:"')
        self._text = text

    def around_field(self) -> list[str]:
        """The texts on either side of a lone column's name; none if it names several."""
        mark = "\udfff"  # in no valid text
        cells = dict.fromkeys(self.names, mark)
        return self.filled(cells).split(mark) if len(cells) == 1 else []

    def filled(self, cells: Mapping[str, str]) -> str:
        return _MARKUP.sub(lambda match: cells[match[1]] if match[1] else match[0][0], self._text)
