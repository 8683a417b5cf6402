"""Finding texts that are one text less some words, as they are once outlying trials are dropped."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from gptkern._tools.inputs.table import cell_text
from gptkern._tools.studies.texts import Sheet, Stimulus, label_of


class _NumberedText(NamedTuple):
    cells: tuple[str, ...]
    positions: tuple[tuple[float, int], ...]  # each cell's number and column
    condition: tuple[str, ...]


def dropped_trial_notes(sheets: Sequence[Sheet]) -> Iterator[str]:
    """For sheets whose rows were grouped into texts."""
    places: dict[_NumberedText, str] = {}
    for sheet in sheets:
        for text, row in _texts(sheet):
            places.setdefault(text, f"row {row}" + f" of {sheet.table.source}" * (len(sheets) > 1))
    # Like texts are neighbours when sorted by their beginnings or, if those differ, their ends.
    for step in (1, -1):
        ordered = sorted(places, key=lambda text: (text.condition, text.cells[::step]))
        for one, other in pairwise(ordered):
            if one.condition == other.condition and _differ_by_missing_words(one, other):
                yield (
                    f"the texts that begin at {places[one]} and {places[other]} differ only by "
                    "missing words, and each is scored as it stands; if they are conditions, name "
                    "those with --by; if trials were dropped, give --order and do not --group by "
                    "participant, so that participants fill each other's gaps"
                )
                return


def _texts(sheet: Sheet) -> Iterator[tuple[_NumberedText, int]]:
    for stimulus in sheet.stimuli:
        if numbers := _numbers(sheet, stimulus):
            cells = tuple(" ".join(region.words) for region in stimulus)
            positions = tuple(zip(numbers, (region.column for region in stimulus), strict=True))
            row = stimulus[0].rows[0]
            yield _NumberedText(cells, positions, label_of(row, sheet.by)), row.number


def _numbers(sheet: Sheet, stimulus: Stimulus) -> list[float]:
    """Those of --order, or else of the lowest column of whole numbers that rise in the text."""
    rows = [region.rows[0] for region in stimulus]
    if sheet.order is not None:
        return list(map(sheet.position, rows))
    columns = zip(*(map(cell_text, row.cells) for row in rows), strict=True)
    whole = (list(map(float, cells)) for cells in columns if all(map(str.isdecimal, cells)))
    return min((some for some in whole if all(a < b for a, b in pairwise(some))), default=[])


def _differ_by_missing_words(one: _NumberedText, other: _NumberedText) -> bool:
    first, second = (dict(zip(text.positions, text.cells, strict=True)) for text in (one, other))
    shared = first.keys() & second.keys()
    return (
        one.cells != other.cells
        and 2 * len(shared) >= max(len(first), len(second))
        and all(first[place] == second[place] for place in shared)
    )
