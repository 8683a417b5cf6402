"""Finding groups that hold several texts, as they do when a --group or --order is left out."""

from collections.abc import Iterator, Sequence

from gptkern._tools.inputs.cells import about
from gptkern._tools.inputs.table import fold
from gptkern._tools.studies.texts import Sheet, Stimulus, label_of

_USUAL_CONDITION_COLUMNS = ("condition", "cond")


def merged_text_notes(sheet: Sheet) -> Iterator[str]:
    """For a sheet whose rows were grouped into texts."""
    if sheet.order is None:
        repeats = [row for stimulus in sheet.stimuli for row in _repeats(stimulus)]
        # Prose repeats itself too, but in far fewer than a quarter of its cells.
        if len(repeats) >= max(3, sum(map(len, sheet.stimuli)) / 4):
            yield from about(
                repeats,
                "with words that their text has just had, scored again as its continuation",
                "if participants repeat a text, give --order; if conditions do, --group by those",
            )
        return
    names = map(fold, sheet.table.columns)
    usual = [column for column, name in enumerate(names) if name in _USUAL_CONDITION_COLUMNS]
    for column in dict.fromkeys([*sheet.by, *usual]):
        yield from about(
            (row for stimulus in sheet.stimuli for row in _lent(stimulus, [column])),
            f"with a word that another {sheet.table.columns[column]!r} of the same text lacks, "
            "yet is scored with",
            "if those are versions of the text, add that column as a --group",
        )


def _repeats(stimulus: Stimulus) -> Iterator[int]:
    """The rows of cells that equal the one before, or end a run of three that came earlier."""
    filled = [region for region in stimulus if region.words]
    cells = [" ".join(region.words) for region in filled]
    seen = set()
    for index in range(1, len(cells)):
        run = tuple(cells[max(index - 2, 0) : index + 1])
        if run in seen or cells[index] == cells[index - 1]:
            yield filled[index].rows[0].number
        seen.add(run)


def _lent(stimulus: Stimulus, by: Sequence[int]) -> Iterator[int]:
    """The rows of words that one condition has, and gives to another that shares its text."""
    filled = [region for region in stimulus if region.words]
    conditions = [{label_of(row, by) for row in region.rows} for region in filled]
    # Labels that never share a position, such as "critical" and "spillover", name parts of a text.
    sharing = {label for some in conditions if len(some) > 1 for label in some}
    for region, some in zip(filled, conditions, strict=True):
        if some & sharing and not some >= sharing:
            yield from (row.number for row in region.rows)
