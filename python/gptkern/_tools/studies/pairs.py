"""Minimal pairs: two sentences a row, of which the good one should be likelier."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gptkern._tools.inputs.cells import about, fault
from gptkern._tools.inputs.table import Row, Table
from gptkern._tools.studies.notes import blank_notes, cell_notes
from gptkern._tools.studies.texts import check_words, label_of, words_of


class Pair(NamedTuple):
    good: str
    bad: str


class PairAccuracy(NamedTuple):
    n_pairs: int
    accuracy: float | None  # None without pairs


def read_pairs(table: Table, good: int, bad: int) -> list[Pair]:
    check_words(table, [good, bad])

    def sentence(row: Row, column: int) -> str:
        if not (words := words_of(table, row, column)):
            # An empty sentence costs no bits, and so would beat any other.
            raise fault(table, row, column, "empty, but a pair needs both of its sentences")
        return " ".join(words)

    return [Pair(sentence(row, good), sentence(row, bad)) for row in table.rows]


def pair_notes(table: Table, columns: Sequence[int], pairs: Sequence[Pair]) -> Iterator[str]:
    scored = [(row, column) for row in table.rows for column in columns]
    yield from cell_notes(table, scored)
    yield from blank_notes(scored)
    same = (row.number for row, (good, bad) in zip(table.rows, pairs, strict=True) if good == bad)
    yield from about(same, "with the same sentence twice, which counts as not correct")


def accuracy(verdicts: Sequence[bool]) -> PairAccuracy:
    return PairAccuracy(len(verdicts), sum(verdicts) / len(verdicts) if verdicts else None)


def accuracy_by(
    table: Table, by: Sequence[int], verdicts: Sequence[bool]
) -> dict[tuple[str, ...], PairAccuracy]:
    """For each condition, in order of first appearance."""
    conditions = defaultdict(list)
    for row, verdict in zip(table.rows, verdicts, strict=True):
        conditions[label_of(row, by)].append(verdict)
    return {label: accuracy(some) for label, some in conditions.items()}
