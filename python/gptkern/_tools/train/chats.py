"""The conversations in a table, in the three usual layouts, which their keys tell apart."""

from contextlib import suppress

from gptkern._base.messages import Turn, checked_turns
from gptkern._base.text import with_newlines
from gptkern._tools.inputs import typed_json
from gptkern._tools.inputs.cells import fault, written_text
from gptkern._tools.inputs.documents import note_rows, without_repeated_headers
from gptkern._tools.inputs.table import USUAL_TEXT_COLUMNS, Row, Table, fold


def conversations_in(table: Table) -> dict[int, list[Turn]] | None:
    """By row, each up to its last reply. None for a table of another kind."""
    names = set(map(fold, table.columns))

    def column(*choices: str) -> int | None:
        return next((table.find(name) for name in choices if name in names), None)

    if names & USUAL_TEXT_COLUMNS:
        return None
    instruction, output = column("instruction"), column("output", "response")
    if (listed := column("messages", "conversations")) is not None:
        table = without_repeated_headers(table)
        found = [_listed(table, row, listed) for row in table.rows]
    elif instruction is not None and output is not None:
        table = without_repeated_headers(table)
        asking = [one for one in (instruction, column("input", "context")) if one is not None]
        found = [_instructed(table, row, asking, output) for row in table.rows]
    else:
        return None
    system, kept, empty = column("system"), {}, []
    for row, turns in zip(table.rows, found, strict=True):
        while turns and not (turns[-1].role == "assistant" and turns[-1].content.strip()):
            turns.pop()
        if not turns:
            empty.append(row.number)
            continue
        if system is not None and (text := written_text(table, row, system)).strip():
            turns[:0] = [Turn("system", text)] * (turns[0].role != "system")
        kept[row.number] = turns
    note_rows(table.source, empty, "left out for an empty instruction or reply")
    return kept


def _listed(table: Table, row: Row, column: int) -> list[Turn]:
    if isinstance(cell := row.cells[column], str):  # as a CSV file holds a list
        with suppress(ValueError):
            cell = typed_json.loads(cell)
    if not isinstance(cell, list):
        raise fault(table, row, column, "no list of turns; if it is text, name it with --column")
    try:
        turns = checked_turns(table.columns[column], cell)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{table.source}, row {row.number}: {error}") from None
    if all(turn.role != "assistant" for turn in turns):
        raise fault(table, row, column, "without an assistant's turn, so it has nothing to learn")
    return [Turn(role, with_newlines(content)) for role, content in turns]


def _instructed(table: Table, row: Row, asking: list[int], output: int) -> list[Turn]:
    parts = (written_text(table, row, column) for column in asking)
    if not (request := "\n\n".join(filter(str.strip, parts))):
        return []
    return [Turn("user", request), Turn("assistant", written_text(table, row, output))]
