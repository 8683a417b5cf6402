"""Finding texts that are one text less some words, as they are once outlying trials are dropped."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise, takewhile
from typing import NamedTuple, TypeAlias

from gptkern._tools.inputs.table import cell_text
from gptkern._tools.studies.texts import Sheet, Stimulus, label_of

_COMPARED_WORDS = 200  # from the first difference on; lining words up costs their square
_Positions: TypeAlias = tuple[tuple[float, int], ...]  # each cell's order and column


class _Text(NamedTuple):
    cells: tuple[str, ...]
    positions: _Positions | None
    condition: tuple[str, ...]


def trimming_cautions(sheets: Sequence[Sheet]) -> Iterator[str]:
    """For sheets whose rows were grouped into texts."""
    places: dict[_Text, str] = {}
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


def _texts(sheet: Sheet) -> Iterator[tuple[_Text, int]]:
    positions: _Positions | None
    for stimulus in sheet.stimuli:
        if sheet.order is not None:
            positions = tuple((sheet.position(cell.rows[0]), cell.column) for cell in stimulus)
        elif any(len(region.words) > 1 for region in stimulus):
            continue  # a condition may well lack a whole region, and nothing shows a gap
        else:
            positions = _unbroken_count(stimulus)
        cells = tuple(" ".join(region.words) for region in stimulus)
        row = stimulus[0].rows[0]
        yield _Text(cells, positions, label_of(row, sheet.by)), row.number


def _unbroken_count(stimulus: Stimulus) -> _Positions | None:
    """The words' numbers, if a column counts them from 0 or 1, and no rising column skips.

    A dropped trial would have left a gap, so a word that such a text lacks was never in it.
    """
    columns = zip(*(map(cell_text, region.rows[0].cells) for region in stimulus), strict=True)
    whole = (list(map(float, cells)) for cells in columns if all(map(str.isdecimal, cells)))
    rising = [numbers for numbers in whole if all(a < b for a, b in pairwise(numbers))]
    if not rising or any(numbers[-1] - numbers[0] >= len(numbers) for numbers in rising):
        return None
    count = min(rising)
    in_columns = (region.column for region in stimulus)
    return tuple(zip(count, in_columns, strict=True)) if count[0] <= 1 else None


def _differ_by_missing_words(one: _Text, other: _Text) -> bool:
    if one.cells == other.cells:
        return False
    half = max(len(one.cells), len(other.cells)) / 2
    if one.positions is not None and other.positions is not None:
        first = dict(zip(one.positions, one.cells, strict=True))
        second = dict(zip(other.positions, other.cells, strict=True))
        shared = first.keys() & second.keys()
        return len(shared) >= half and all(first[place] == second[place] for place in shared)
    start = len(list(takewhile(bool, map(str.__eq__, one.cells, other.cells))))
    a, b = (text.cells[start : start + _COMPARED_WORDS] for text in (one, other))
    changes = SequenceMatcher(None, a, b, autojunk=False).get_opcodes()
    n_shared = sum(end - begin for tag, begin, end, _, _ in changes if tag == "equal")
    only_a = {word for tag, i, j, _, _ in changes if tag == "delete" for word in a[i:j]}
    only_b = {word for tag, _, _, i, j in changes if tag == "insert" for word in b[i:j]}
    replaced_or_moved = any(tag == "replace" for tag, *_ in changes) or only_a & only_b
    return not replaced_or_moved and 2 * (start + n_shared) > start + max(len(a), len(b))
