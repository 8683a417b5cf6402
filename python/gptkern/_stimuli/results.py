"""The results table of `gptkern surprisal`: the input's cells beside each word's numbers."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gptkern._scoring.words import Word
from gptkern._stimuli.texts import Region, Stimulus
from gptkern._tables.table import fold

_OWN_COLUMNS = (
    "text_index",
    "word_index",
    "word",
    "n_tokens",
    "surprisal",
    "surprisal_uncorrected",
    "entropy_bits",
)
_DECIMALS = 6  # about all that float32 arithmetic knows


@dataclass(frozen=True)
class ResultLayout:
    carried: Sequence[str]  # the input's columns; plain text has none
    per_region: bool
    name_regions: bool

    @property
    def columns(self) -> list[str]:
        own = [*_OWN_COLUMNS, "region"] if self.name_regions else list(_OWN_COLUMNS)
        taken = {*own, *map(fold, self.carried)}
        names: dict[str, None] = {}
        for original in self.carried:
            name, attempt = original, 1
            if fold(name) in own or name in names:
                while fold(name) in taken:
                    name = f"input_{original}" + (f"_{attempt}" if attempt > 1 else "")
                    attempt += 1
                taken.add(fold(name))
            names[name] = None
        return [*names, *own]

    def rows(
        self, stimuli: Iterable[Stimulus], scores: Iterable[list[Word]]
    ) -> Iterator[list[object]]:
        for text_index, (stimulus, words) in enumerate(zip(stimuli, scores, strict=True), 1):
            for region, start, stop in self._spans(stimulus):
                cells = region.row.cells if self.carried else []
                name = [self.carried[region.column]] if self.name_regions else []
                yield [*cells, text_index, *_measures(start, words[start:stop]), *name]

    def _spans(self, stimulus: Stimulus) -> Iterator[tuple[Region, int, int]]:
        """The words that each result row covers. No input row goes without a result row."""
        with_words = {region.row.number for region in stimulus if region.words}
        start = 0
        for region in stimulus:
            stop = start + len(region.words)
            if self.per_region or region.row.number not in with_words:
                with_words.add(region.row.number)
                yield region, start, stop
            else:
                yield from ((region, index, index + 1) for index in range(start, stop))
            start = stop


def _measures(start: int, words: list[Word]) -> list[object]:
    if not words:
        return [None, "", 0, None, None, None]
    bits = (
        sum(word.surprisal for word in words),
        sum(word.surprisal_uncorrected for word in words),
        words[0].entropy_bits,
    )
    return [
        start + 1,
        " ".join(word.word for word in words),
        sum(word.n_tokens for word in words),
        *(round(value, _DECIMALS) if math.isfinite(value) else None for value in bits),
    ]
