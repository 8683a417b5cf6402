"""The conversations in a table, in the three usual layouts, which their keys tell apart."""

from contextlib import suppress

from gptkern._base.messages import Turn, checked_turns
from gptkern._base.notes import note
from gptkern._base.text import with_newlines
from gptkern._tools.inputs import typed_json
from gptkern._tools.inputs.cells import fault, written_text
from gptkern._tools.inputs.documents import note_rows, without_repeated_headers
from gptkern._tools.inputs.table import USUAL_TEXT_COLUMNS, Row, Table, fold, is_blank

_LISTS = ("messages", "conversations")


def conversations_in(table: Table, named: str | None) -> dict[int, list[Turn]] | None:
    """By row, each up to its last reply. None if the table, or the `named` column, has none."""
    names = set(map(fold, table.columns))

    def column(*choices: str) -> int | None:
        return next((table.find(name) for name in choices if name in names), None)

    if named is not None:
        cells = (row.cells[index] for index in [table.find(named)] for row in table.rows)
        first = next((cell for cell in cells if not is_blank(cell)), None)
        if not (isinstance(first, list) and first and isinstance(first[0], dict)):
            return None
    elif usual := names & USUAL_TEXT_COLUMNS:
        if names & {*_LISTS, "instruction"}:
            note(
                f"{table.source}: the column {min(usual)!r} is trained as plain text; for a model "
                "to chat with, which learns only the replies, remove that column"
            )
        return None
    instruction, output = column("instruction"), column("output", "response")
    if (listed := column(*_LISTS) if named is None else table.find(named)) is not None:
        table = without_repeated_headers(table)
        found = [_listed(table, row, listed) for row in table.rows]
    elif instruction is not None and output is not None:
        table = without_repeated_headers(table)
        asking = [
            one for one in (instruction, column("input"), column("context")) if one is not None
        ]
        history = column("history")
        found = [_instructed(table, row, asking, output, history) for row in table.rows]
    else:
        return None
    system, kept, empty = column("system"), {}, []
    for row, turns in zip(table.rows, found, strict=True):
        while turns and not _teaches(turns[-1]):
            turns.pop()
        if not turns:
            empty.append(row.number)
            continue
        if system is not None and (text := written_text(table, row, system)).strip():
            turns[:0] = [Turn("system", text)] * (turns[0].role != "system")
        kept[row.number] = turns
    note_rows(table.source, empty, "left out for an empty instruction or no reply to learn")
    return kept


def _teaches(turn: Turn) -> bool:
    return turn.role == "assistant" and turn.is_learnt and bool(turn.content.strip())


def _list_in(table: Table, row: Row, column: int) -> list[object] | None:
    if isinstance(cell := row.cells[column], str):  # as a CSV file holds a list
        with suppress(ValueError):
            cell = typed_json.loads(cell)
        if isinstance(cell, str) and cell.startswith(("[{", "[[", "[(")):  # from pandas' to_csv
            raise fault(table, row, column, "a list, but not in JSON; save the table as JSON Lines")
    return cell if isinstance(cell, list) else None


def _checked(table: Table, row: Row, column: int, messages: object) -> list[Turn]:
    try:
        turns = checked_turns(table.columns[column], messages)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{table.source}, row {row.number}: {error}") from None
    return [turn._replace(content=with_newlines(turn.content)) for turn in turns]


def _listed(table: Table, row: Row, column: int) -> list[Turn]:
    if (messages := _list_in(table, row, column)) is None:
        raise fault(table, row, column, "no list of turns; if it is text, name it with --column")
    turns = _checked(table, row, column, messages)
    if all(turn.role != "assistant" for turn in turns):
        raise fault(table, row, column, "without an assistant's turn, so it has nothing to learn")
    return turns


def _earlier(table: Table, row: Row, history: int | None) -> list[Turn]:
    """LLaMA-Factory's Alpaca layout has the exchanges before the instruction as pairs."""
    if history is None or is_blank(row.cells[history]):
        return []
    pairs, messages = _list_in(table, row, history), []
    for pair in [None] if pairs is None else pairs:
        if not (isinstance(pair, list) and len(pair) == 2):
            raise fault(table, row, history, 'no list of pairs such as [["Hi", "Hello!"]]')
        messages += [
            {"role": "user", "content": pair[0]},
            {"role": "assistant", "content": pair[1]},
        ]
    return _checked(table, row, history, messages)


def _instructed(
    table: Table, row: Row, asking: list[int], output: int, history: int | None
) -> list[Turn]:
    parts = (written_text(table, row, column) for column in asking)
    if not (request := "\n\n".join(filter(str.strip, parts))):
        return []
    reply = Turn("assistant", written_text(table, row, output))
    return [*_earlier(table, row, history), Turn("user", request), reply]
