"""The conditions that --by names, and each one's mean surprisal by region."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gptkern import Word
from gptkern._tools.studies.methods import shareable
from gptkern._tools.studies.texts import Design, Sheet, Stimulus, label_of

MAX_CONDITIONS = 20  # in a plot, which has to tell them apart


class RegionPosition(NamedTuple):
    """Where a region lies in its text. These sort in reading order."""

    position: float
    turn: int
    name: str


class Mean(NamedTuple):
    bits: float
    standard_error: float  # NaN for a single text


def conditions_of(sheet: Sheet, stimulus: Stimulus, design: Design) -> list[str]:
    """A text is in several conditions if its rows are, as participants' rows may be."""
    column = [sheet.table.columns[stimulus[0].column]] if design.separately else []
    labels = dict.fromkeys(label_of(row, sheet.by) for region in stimulus for row in region.rows)
    return [", ".join(part or "(empty)" for part in (*label, *column)) for label in labels]


def labels(sheets: Sequence[Sheet], design: Design) -> Iterator[str]:
    """What to call each text: its file, if there are several, and its conditions."""
    for sheet, stimulus in _texts(sheets):
        conditions = "; ".join(conditions_of(sheet, stimulus, design))
        file = shareable(sheet.file) if len(sheets) > 1 else ""
        yield ": ".join(filter(None, [file, conditions]))


def check_plottable(sheets: Sequence[Sheet], design: Design) -> None:
    found = {name for text in _texts(sheets) for name in conditions_of(*text, design)}
    if len(found) > MAX_CONDITIONS:
        raise ValueError(
            f"--by gives {len(found):,} conditions, but a plot can tell {MAX_CONDITIONS} apart; "
            "name fewer columns, or leave out --plot"
        )


def has_regions(design: Design) -> bool:
    """Whether a text is made of several cells. If not, its words take their place in a plot."""
    return bool(design.groups) or (len(design.columns) > 1 and not design.separately)


def means_by_region(
    sheets: Sequence[Sheet], design: Design, scores: Iterable[list[Word]], *, by_word: bool
) -> dict[str, dict[RegionPosition, Mean]]:
    """A text counts once in a condition, however many participants read it."""
    values: dict[str, dict[RegionPosition, dict[int, float]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    numbers: dict[tuple[tuple[str, ...], ...], int] = {}
    for (sheet, stimulus), words in zip(_texts(sheets), scores, strict=True):
        number = numbers.setdefault(tuple(tuple(cell.words) for cell in stimulus), len(numbers))
        for place, cell, some in _places(sheet, stimulus, design, words, by_word):
            bits = sum(word.surprisal for word in some)
            if some and math.isfinite(bits):
                for condition in conditions_of(sheet, [stimulus[cell]], design):
                    values[condition][place][number] = bits
    return {
        condition: {place: _mean(list(bits.values())) for place, bits in places.items()}
        for condition, places in values.items()
    }


def _texts(sheets: Sequence[Sheet]) -> Iterator[tuple[Sheet, Stimulus]]:
    return ((sheet, stimulus) for sheet in sheets for stimulus in sheet.stimuli)


def _places(
    sheet: Sheet, stimulus: Stimulus, design: Design, words: list[Word], by_word: bool
) -> Iterator[tuple[RegionPosition, int, list[Word]]]:
    """Each place of a text, with the index of its cell, and its words."""
    if by_word:
        yield from ((RegionPosition(n, 0, str(n)), 0, [word]) for n, word in enumerate(words, 1))
        return
    n_columns = 1 if design.separately else max(len(design.columns), 1)
    start = 0
    for index, region in enumerate(stimulus):
        n_rows_before, turn = divmod(index, n_columns)
        position = n_rows_before + 1 if sheet.order is None else sheet.position(region.rows[0])
        name = [f"{position:.15g}"] if design.groups else []
        name += [design.columns[turn]] if n_columns > 1 else []
        stop = start + len(region.words)
        yield (
            RegionPosition(position, turn, " ".join(name) or "whole text"),
            index,
            words[start:stop],
        )
        start = stop


def _mean(bits: list[float]) -> Mean:
    error = statistics.stdev(bits) / math.sqrt(len(bits)) if len(bits) > 1 else math.nan
    return Mean(statistics.fmean(bits), error)
