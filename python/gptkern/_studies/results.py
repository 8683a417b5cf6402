"""The results table of `gptkern surprisal`: the input's cells beside each word's numbers."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gptkern._scoring.words import Word
from gptkern._studies.texts import Region, Stimulus
from gptkern._tables.table import cell_text, fold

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
        attempts: Counter[str] = Counter()
        for original in self.carried:
            name = original
            if fold(name) in own or name in names:
                while fold(name) in taken:
                    attempt = attempts[fold(original)] = attempts[fold(original)] + 1
                    name = f"input_{original}" + (f"_{attempt}" if attempt > 1 else "")
                taken.add(fold(name))
            names[name] = None
        return [*names, *own]

    def check_size(self, stimuli: Iterable[Stimulus]) -> None:
        """Each word's row repeats its input row, so a long text in one cell costs its square."""
        copied = sum(
            (len(self.carried) + sum(map(len, map(cell_text, region.row.cells))))
            * (1 if self.per_region else len(region.words))
            for stimulus in (stimuli if self.carried else [])
            for region in stimulus
        )
        if copied > MAX_COPIED_CHARACTERS:
            raise ValueError(
                f"the result would copy more than {MAX_COPIED_CHARACTERS:,} characters of the "
                "input, a whole row beside each word; give long texts as plain text, one a line, "
                "or as a word a row with --group"
            )

    def unscored_rows(self, stimuli: Iterable[Stimulus]) -> Iterator[list[object]]:
        """What is known of each row before scoring: the input's cells and the words."""
        for stimulus in stimuli:
            words = [word for region in stimulus for word in region.words]
            for region, start, stop in self._spans(stimulus):
                yield [*(region.row.cells if self.carried else []), " ".join(words[start:stop])]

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
