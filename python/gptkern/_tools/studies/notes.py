"""What in a stimulus table can be scored, but may not be what its author meant."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from gptkern._tools.inputs.cells import about
from gptkern._tools.inputs.table import Row, Table, cell_text
from gptkern._tools.studies.joining import attaches
from gptkern._tools.studies.texts import Design, Region, Sheet, Stimulus

BLANK = re.compile("__+")
# Each with what to say of a row that has it. Word processors and web pages leave the first two.
_SUSPECT = {
    re.compile("[\u2018\u2019\u201c\u201d]"): (
        "curly quotes or apostrophes, which score differently from straight ones"
    ),
    re.compile("[\0-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u2060\ufeff]"): (
        "an invisible character, which is scored like any other"
    ),
    re.compile(r"\A(TRUE|FALSE)\Z"): (
        "TRUE or FALSE, scored in capitals (a spreadsheet makes a Boolean of the word)"
    ),
}
_UNSPACED_SCRIPT = re.compile("[\u3040-\u30ff\u3400-\u9fff]")  # kana and Chinese characters
_WORD = re.compile(rf"{_UNSPACED_SCRIPT.pattern}|\w+")
_SENTENCE_END = re.compile(r"[.?!\u3002\uff01\uff1f]\W*\Z")


def cell_notes(table: Table, scored: Iterable[tuple[Row, int]]) -> Iterator[str]:
    """For any command. `scored` are the rows and columns of the cells that it reads as text."""
    cells = [(row.number, row.cells[column]) for row, column in scored]
    texts = [(number, cell_text(cell)) for number, cell in cells]
    for pattern, finding in _SUSPECT.items():
        yield from about((n for n, text in texts if pattern.search(text)), f"with {finding}")
    numbers = (n for n, cell in cells if isinstance(cell, int | float) and type(cell) is not bool)
    yield from about(numbers, "with a number cell, scored without its format (2.50 as 2.5)")
    if len(table.columns) > 1:
        headers = (row.number for row in table.rows if row.cells == table.columns)
        yield from about(headers, "like the header")


def blank_notes(scored: Iterable[tuple[Row, int]]) -> Iterator[str]:
    yield from about(
        (row.number for row, column in scored if BLANK.search(cell_text(row.cells[column]))),
        "with a blank, whose underscores are scored as a word",
        "`gptkern cloze` gives the probability of what fills it",
    )


def text_notes(sheet: Sheet, design: Design, join: str | None) -> Iterator[str]:
    """For `gptkern surprisal`. `join` is None unless the user chose it."""
    table, stimuli = sheet.table, sheet.stimuli
    regions = [region for stimulus in stimuli for region in stimulus]
    filled = set(_numbers(region for region in regions if region.words))
    yield from about({row.number for row in table.rows} - filled, "without words")
    scored = [(row, region.column) for region in regions for row in region.rows]
    yield from cell_notes(table, scored)
    yield from blank_notes(scored)
    if sheet.order is not None:
        finding = f"after a gap in {table.columns[sheet.order]!r}, where words may be missing"
        yield from about(_numbers(_after_gaps(sheet)), finding)
    if len(design.columns) > 1 and not design.separately:
        yield from _about_versions(stimuli)
    if sheet.plain:
        yield from _about_wrapping([stimulus[0] for stimulus in stimuli if stimulus[0].words])
    yield from _about_spaces(stimuli, join)
    lengths = {sum(len(region.words) for region in stimulus) for stimulus in stimuli}
    if len(stimuli) > 1 and max(lengths) == 1:
        yield "each text is a single word; --group joins rows into longer texts"


def _numbers(regions: Iterable[Region]) -> Iterator[int]:
    return (row.number for region in regions for row in region.rows)


def _after_gaps(sheet: Sheet) -> list[Region]:
    """Where an order that counts in ones skips, as it does once outlying trials are dropped."""
    places = [[sheet.position(region.rows[0]) for region in text] for text in sheet.stimuli]
    if not any(after - before == 1 for some in places for before, after in pairwise(some)):
        return []
    # A text begins at 0 or 1, or where another ends, if the count runs on through the sheet.
    start, ends = min(1, *(some[0] for some in places)), {some[-1] for some in places}
    return [
        region
        for text, some in zip(sheet.stimuli, places, strict=True)
        for region, (before, place) in zip(text, pairwise([start - 1, *some]), strict=True)
        if place - before > 1 and not (region is text[0] and place - 1 in ends)
    ]


def _about_versions(stimuli: Sequence[Stimulus]) -> Iterator[str]:
    found = [stimulus[0] for stimulus in stimuli if _has_versions(stimulus)]
    if 2 * len(found) >= len(stimuli):
        yield from about(
            _numbers(found),
            "with what look like versions of one sentence, joined into one text",
            "--separately scores each column alone, and `gptkern pairs` compares two",
        )


def _has_versions(stimulus: Stimulus) -> bool:
    """Two whole sentences that share most of their words. Regions may share as many."""
    texts = [" ".join(region.words) for region in stimulus if region.words]
    sentences = (_WORD.findall(text.lower()) for text in texts if _SENTENCE_END.search(text[-8:]))
    return any(
        2 * len(first & second) >= max(len(first), len(second)) > 1
        for first, second in pairwise(map(set, sentences))
    )


def _about_wrapping(lines: Sequence[Region]) -> Iterator[str]:
    """In a story that was wrapped to a width, most lines go on with the sentence before them."""
    ends = [bool(_SENTENCE_END.search(line.words[-1][-8:])) for line in lines]
    going_on = [
        line
        for line, ended in zip(lines[1:], ends, strict=False)
        if not ended and line.words[0][0].islower()
    ]
    # A list of words or phrases has no sentence ends at all.
    if any(ends) and 2 * len(going_on) >= len(lines):
        yield from about(
            _numbers(going_on),
            "in the middle of a sentence, scored without the lines before",
            "each line is a text, so put a story on one line",
        )


def _about_spaces(stimuli: Sequence[Stimulus], join: str | None) -> Iterator[str]:
    seams = [
        (before.words[-1], after)
        for stimulus in stimuli
        for before, after in pairwise(region for region in stimulus if region.words)
    ]
    unspaced = [
        region
        for word, region in seams
        if _UNSPACED_SCRIPT.match(word[-1]) and _UNSPACED_SCRIPT.match(region.words[0])
    ]
    if unspaced and join in (None, "attach"):
        finding = "with Chinese or Japanese that gets a space before it"
        yield from about(_numbers(unspaced), finding, "--join none puts none")
    elif join is None:
        yield from about(
            _numbers(region for _, region in seams if attaches(region.words[0])),
            "with punctuation or a clitic that gets a space before it",
            "--join attach puts none there",
        )
