"""A classifier's labels, as users type them."""

import re
import reprlib
from collections import Counter
from collections.abc import Iterable, Sequence

from gptkern._base.notes import note
from gptkern._tools.inputs.cells import ERROR_VALUE
from gptkern._tools.inputs.table import fold, listing

MAX_CLASSES = 10_000
_MOST_FRACTIONS = 10  # so that half stars, or tenths up to 1, can be classes

_WHOLE = re.compile(r"(-?\d+)(\.0+|,0)")
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+(e[+-]?\d+)?")


def class_key(label: str) -> str:
    """What the spellings of one class share. It is empty for a cell that holds no label."""
    key = fold(label)
    if whole := _WHOLE.fullmatch(key):  # pandas writes 1.0 for 1 in a column that has a gap
        return whole[1]
    return "" if ERROR_VALUE.fullmatch(key) else key


def labels_among(typed: Iterable[str]) -> list[str]:
    """Each class's shortest spelling, then its commonest; as in a dictionary, but 9 before 10."""
    spellings: dict[str, str] = {}
    rows: Counter[str] = Counter()
    others = []
    for label, count in sorted(Counter(typed).most_common(), key=lambda pair: len(pair[0])):
        rows[key := class_key(label)] += count
        if spellings.setdefault(key, label) != label and fold(spellings[key]) == fold(label):
            others.append(label)
    keys = sorted(spellings, key=_place)
    labels = [spellings[key] for key in keys]
    if others:
        note(
            f"labels that differ only in capitals are one class, such as {reprlib.repr(others[0])} "
            f"and {reprlib.repr(spellings[class_key(others[0])])}"
        )
    fractions = list(filter(_FRACTION.fullmatch, keys))
    if len(fractions) > min(_MOST_FRACTIONS, rows.total() / 2):
        raise ValueError(
            f"--label gives {len(keys):,} different values, such as {listing(fractions[:3])}. "
            "Predicting a number is regression, which a classifier cannot learn; round them into "
            "a few classes or, if they are names, put a letter before each"
        )
    if not 2 <= len(labels) <= MAX_CLASSES:
        raise ValueError(
            f"a classifier needs from 2 to {MAX_CLASSES:,} classes, but --label gives "
            f"{len(labels):,}: {listing(labels)}"
        )
    if lone := [spellings[key] for key in keys if rows[key] == 1]:
        note(f"each of these labels has only one row, and may be a typo: {listing(lone)}")
    return labels


def are_same_classes(labels: Sequence[str], others: Sequence[str]) -> bool:
    return sorted(map(class_key, labels)) == sorted(map(class_key, others))


def in_order_of(labels: list[str], known: Sequence[str]) -> list[str]:
    """A classifier that has these classes already keeps its head, and so must keep their order."""
    if not are_same_classes(labels, known):
        if len(labels) == len(known):
            note(f"the model's head for {listing(known)} starts as that for {listing(labels)}")
        return labels
    numbers = class_numbers(known)
    return sorted(labels, key=lambda label: numbers[class_key(label)])


def class_numbers(labels: Sequence[str]) -> dict[str, int]:
    """By `class_key`."""
    return {class_key(label): number for number, label in enumerate(labels)}


def _place(key: str) -> tuple[bool, int, str]:
    return not key.isdecimal(), len(key) if key.isdecimal() else 0, key
