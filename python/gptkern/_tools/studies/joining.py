"""Where spaces go when the cells of a text are put together."""

import re

from gptkern._tools.studies.texts import Stimulus

JOINS = ("space", "attach", "none")

# A straight quote may as well open a quotation, so by itself it is not among these.
_CLOSING = (
    r".,;:!?%)\]}\u2019\u201d\u2026"
    r"\u3001\u3002\u300d\u300f\uff01\uff09\uff0c\uff1a\uff1b\uff1f"  # Chinese and Japanese
)
_CLITIC = r"n['\u2019]t|['\u2019](s|d|m|ll|re|ve)"
_ATTACHING = re.compile(rf"""([{_CLOSING}]|''|{_CLITIC})[{_CLOSING}"']*""", re.IGNORECASE)


def attaches(word: str) -> bool:
    """Whether running text has no space before this: closing punctuation, or a clitic."""
    return _ATTACHING.fullmatch(word) is not None


def spell(stimulus: Stimulus, join: str) -> tuple[str, ...]:
    """The text's words, each with the space before it if it has one."""
    spelled: list[str] = []
    for region in stimulus:
        for index, word in enumerate(region.words):
            attached = join == "none" or (join == "attach" and index == 0 and attaches(word))
            spelled.append(word if attached or not spelled else f" {word}")
    return tuple(spelled)
