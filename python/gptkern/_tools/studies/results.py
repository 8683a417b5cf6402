"""Result tables: the input's cells beside the numbers."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gptkern import Word
from gptkern._tools.inputs.joined import all_columns, keyed
from gptkern._tools.inputs.table import Row, carried_names, cell_text
from gptkern._tools.studies.texts import Region, Sheet, Stimulus

_OWN_COLUMNS = (
    "text_index",
    "word_index",
    "word",
    "n_tokens",
    "surprisal",
    "surprisal_uncorrected",
    "entropy_bits",
)
MAX_COPIED_CHARACTERS = 10**10
_DECIMALS = 6  # about all that float32 arithmetic knows


def bits_cell(bits: float) -> float | None:
    return round(bits, _DECIMALS) if math.isfinite(bits) else None


class _Stretch(NamedTuple):
    """The words of a text that one result row covers, and the input row that it repeats."""

    row: Row
    region: Region
    start: int
    stop: int


class WordTable:
    """The result of `gptkern surprisal`. It has every column that any of the files has."""

    def __init__(self, sheets: Sequence[Sheet], *, per_region: bool, name_regions: bool) -> None:
        self._sheets, self._per_region, self._name_regions = sheets, per_region, name_regions
        self._name_files = len(sheets) > 1
        self._carried = all_columns(map(_carried_columns, sheets))

    @property
    def columns(self) -> list[str]:
        before = ["file"] if self._name_files else []
        after = [*_OWN_COLUMNS, "region"] if self._name_regions else list(_OWN_COLUMNS)
        return [*before, *carried_names(list(self._carried.values()), before + after), *after]

    def check_size(self) -> None:
        """Each word's row repeats its input row, so a long text in one cell costs its square."""
        copied = sum(
            (len(self._carried) + sum(map(len, map(cell_text, row.cells))))
            * (1 if self._per_region else len(region.words))
            for sheet in self._sheets
            if not sheet.plain
            for stimulus in sheet.stimuli
            for region in stimulus
            for row in region.rows
        )
        if copied > MAX_COPIED_CHARACTERS:
            raise ValueError(
                f"the result would copy more than {MAX_COPIED_CHARACTERS:,} characters of the "
                "input, a whole row beside each word; give long texts as plain text, one a line, "
                "or as a word a row with --group"
            )

    def unscored_rows(self) -> Iterator[list[object]]:
        """What is known of each row before scoring: the input's cells and the words."""
        for sheet, _, stimulus in self._texts():
            words = [word for region in stimulus for word in region.words]
            for row, _region, start, stop in self._spans(stimulus):
                yield [*([] if sheet.plain else row.cells), " ".join(words[start:stop])]

    def rows(self, scores: Iterable[list[Word]]) -> Iterator[list[object]]:
        scored = zip(self._texts(), scores, strict=True)
        for text_index, ((sheet, places, stimulus), words) in enumerate(scored, 1):
            file = [sheet.file] if self._name_files else []
            for row, region, start, stop in self._spans(stimulus):
                cells = [None if place is None else row.cells[place] for place in places]
                name = [sheet.table.columns[region.column]] if self._name_regions else []
                yield [*file, *cells, text_index, *_measures(start, words[start:stop]), *name]

    def _texts(self) -> Iterator[tuple[Sheet, list[int | None], Stimulus]]:
        """Each text, with where its file has each of the carried columns."""
        for sheet in self._sheets:
            places = list(map(keyed(_carried_columns(sheet)).get, self._carried))
            yield from ((sheet, places, stimulus) for stimulus in sheet.stimuli)

    def _spans(self, stimulus: Stimulus) -> Iterator[_Stretch]:
        """No input row goes without a result row."""
        covered = {row.number for region in stimulus if region.words for row in region.rows}
        start = 0
        for region in stimulus:
            stop = start + len(region.words)
            for row in region.rows:
                if self._per_region or row.number not in covered:
                    covered.add(row.number)
                    yield _Stretch(row, region, start, stop)
                else:
                    yield from (_Stretch(row, region, at, at + 1) for at in range(start, stop))
            start = stop


def _carried_columns(sheet: Sheet) -> list[str]:
    return [] if sheet.plain else sheet.table.columns


def _measures(start: int, words: list[Word]) -> list[object]:
    if not words:
        return [None, "", 0, None, None, None]
    return [
        start + 1,
        " ".join(word.word for word in words),
        sum(word.n_tokens for word in words),
        bits_cell(sum(word.surprisal for word in words)),
        bits_cell(sum(word.surprisal_uncorrected for word in words)),
        bits_cell(words[0].entropy_bits),
    ]
