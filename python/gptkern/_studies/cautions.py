"""What in a stimulus table can be scored, but may not be what its author meant."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gptkern._studies.texts import Stimulus
from gptkern._tables.table import Row, Table, cell_text

# Each with what to say of a row that has it. Word processors and web pages leave the first two.
_SUSPECT = {
    re.compile("[\u2018\u2019\u201c\u201d]"): (
        "curly quotes or apostrophes, which score differently from straight ones"
    ),
    re.compile("[\0-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u2060\ufeff]"): (
        "an invisible character, which is scored like any other"
    ),
    re.compile(r"\S[^\S\n]*\n\s*\S"): "a line break in a cell, read as a space",
    re.compile(r"\A#(NAME\?|VALUE!|REF!|DIV/0!|NUM!|N/A)\Z"): (
        "a spreadsheet's error value, scored as a word"
    ),
}


def cautions(table: Table, stimuli: Sequence[Stimulus], order: int | None) -> Iterator[str]:
    regions = [region for stimulus in stimuli for region in stimulus]
    filled = {region.row.number for region in regions if region.words}
    yield from _about({row.number for row in table.rows} - filled, "without words")
    cells = [(region.row.number, cell_text(region.row.cells[region.column])) for region in regions]
    for pattern, finding in _SUSPECT.items():
        yield from _about({n for n, text in cells if pattern.search(text)}, f"with {finding}")
    numbers = {r.row.number for r in regions if isinstance(r.row.cells[r.column], int | float)}
    yield from _about(numbers, "with a number cell, scored without its format (2.50 as 2.5)")
    headers = {row.number for row in table.rows if row.cells == table.columns}
    yield from _about(headers if len(table.columns) > 1 else set(), "like the header")
    if order is not None:
        finding = f"after a gap in {table.columns[order]!r}, where words may be missing"
        yield from _about(_after_gaps(stimuli, order), finding)
    lengths = {sum(len(region.words) for region in stimulus) for stimulus in stimuli}
    if len(stimuli) > 1 and max(lengths) == 1:
        yield "each text is a single word; --group joins rows into longer texts"


def _about(rows: set[int], finding: str) -> Iterator[str]:
    if rows:
        count = f"{len(rows):,} row" + "s" * (len(rows) > 1)
        yield f"{count} {finding}, the first being row {min(rows)}"


def _after_gaps(stimuli: Sequence[Stimulus], order: int) -> set[int]:
    """Where an order that counts in ones skips, as it does once outlying trials are dropped."""

    def position(row: Row) -> float:
        return float(cell_text(row.cells[order]))

    steps = {
        after.row.number: position(after.row) - position(before.row)
        for stimulus in stimuli
        for before, after in pairwise(stimulus)
        if after.row is not before.row
    }
    gaps = {number for number, step in steps.items() if step > 1}
    return gaps if 1 in steps.values() else set()
