"""A classifier's labels, as users type them."""

import reprlib
from collections import Counter
from collections.abc import Iterable, Sequence

from gptkern._base.notes import note
from gptkern._tables.table import fold, listing

MAX_CLASSES = 10_000


def labels_among(typed: Iterable[str]) -> list[str]:
    """Each class's commonest spelling, in the order of a dictionary, but with 9 before 10."""
    counts = Counter(typed)
    spellings: dict[str, str] = {}
    others = []
    for label, _ in counts.most_common():
        if spellings.setdefault(fold(label), label) != label:
            others.append(label)
    labels = sorted(spellings.values(), key=_place)
    if others:
        note(
            f"labels that differ only in capitals are one class, such as {reprlib.repr(others[0])} "
            f"and {reprlib.repr(spellings[fold(others[0])])}"
        )
    if not 2 <= len(labels) <= MAX_CLASSES:
        raise ValueError(
            f"a classifier needs from 2 to {MAX_CLASSES:,} classes, but --label gives "
            f"{len(labels):,}: {listing(labels)}"
        )
    if twin := next((one for one in labels if one.endswith(".0") and one[:-2] in spellings), None):
        note(
            f"the labels {listing([twin[:-2], twin])} are two classes; if they mean the same, "
            "write them alike"
        )
    rows = Counter(map(fold, counts.elements()))
    if lone := [label for label in labels if rows[fold(label)] == 1]:
        note(f"each of these labels has only one row, and may be a slip: {listing(lone)}")
    return labels


def in_order_of(labels: list[str], known: Sequence[str]) -> list[str]:
    """A classifier that has these classes already keeps its head, and so must keep their order."""
    if sorted(map(fold, labels)) != sorted(map(fold, known)):
        if len(labels) == len(known):
            note(f"the model's head for {listing(known)} starts as that for {listing(labels)}")
        return labels
    numbers = class_numbers(known)
    return sorted(labels, key=lambda label: numbers[fold(label)])


def class_numbers(labels: Sequence[str]) -> dict[str, int]:
    """By folded label."""
    return {fold(label): number for number, label in enumerate(labels)}


def _place(label: str) -> tuple[bool, int, str]:
    return not label.isdecimal(), len(label) if label.isdecimal() else 0, fold(label)
