"""The texts in a user's files, with the label or the response of each."""

from collections.abc import Sequence
from typing import NamedTuple

from gptkern._base.messages import Turn
from gptkern._tools.inputs import text_files
from gptkern._tools.inputs.cells import text_of, written_text
from gptkern._tools.inputs.documents import (
    documents_in,
    is_plain,
    note_rows,
    read_documents,
    text_column,
    without_repeated_headers,
)
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.inputs.table import Table
from gptkern._tools.train.chats import conversations_in
from gptkern._tools.train.labels import class_key
from gptkern._tools.train.options import Task, TrainOptions, task_of
from gptkern._tools.train.template import Template


class Entry(NamedTuple):
    row: int | None  # None for a whole file of plain text
    text: str  # a document, a text to classify, or a prompt
    answer: str = ""  # its label, or its response with any space before it
    turns: Sequence[Turn] = ()  # a conversation, in place of both


class InputFile(NamedTuple):
    name: str
    entries: list[Entry]
    has_chats: bool = False

    def texts(self, with_answers: bool) -> list[str]:
        if self.has_chats:
            return [turn.content for entry in self.entries for turn in entry.turns]
        answers = [entry.answer for entry in self.entries if with_answers]
        return [entry.text for entry in self.entries] + answers


def read_input(file: str, options: TrainOptions, reader: Reader) -> InputFile:
    name, column = text_files.display_name(file), options["column"]
    if task_of(options) == "text":
        if is_plain(file, column, reader):
            return InputFile(name, [Entry(*one) for one in read_documents(file, column, reader)])
        table = reader.read(file, [] if column is None else [column])
        if (chats := conversations_in(table, column)) is None:
            return InputFile(name, [Entry(*one) for one in documents_in(table, column)])
        return InputFile(name, [Entry(row, "", "", turns) for row, turns in chats.items()], True)
    template = None if options["prompt"] is None else Template(options["prompt"])
    named = [one for one in (column, options["label"], options["response"]) if one is not None]
    wanted = [*(template.names if template else []), *named]
    table = without_repeated_headers(reader.read(file, wanted))
    answers = table.find(wanted[-1])
    if template:
        entries, lack = _prompts(table, template, answers), "prompt or response"
    else:
        texts = text_column(table, column, answers)
        entries, lack = _labelled(table, texts, answers), "text or label"
    empty = {row.number for row in table.rows} - {entry.row for entry in entries}
    note_rows(name, empty, f"left out for an empty {lack}")
    return InputFile(name, entries)


def task_for(options: TrainOptions, files: Sequence[InputFile], token_files: Sequence[str]) -> Task:
    """Conversations are known only once they are read, and are then trained as responses are."""
    if not (chats := [file.name for file in files if file.has_chats]):
        return task_of(options)
    if (
        others := [file.name for file in files if file.entries and not file.has_chats]
        or token_files
    ):
        raise ValueError(
            f"{chats[0]} holds conversations and {others[0]} does not; train on one kind at a time"
        )
    return "responses"


def _labelled(table: Table, column: int, label: int) -> list[Entry]:
    entries = (
        Entry(row.number, text_of(table, row, column), text_of(table, row, label))
        for row in table.rows
    )
    return [entry for entry in entries if entry.text and class_key(entry.answer)]


def _prompts(table: Table, template: Template, response: int) -> list[Entry]:
    columns = {name: table.find(name) for name in template.names}
    if response in columns.values():
        raise ValueError("--prompt holds the --response column; end it where the response begins")
    entries = []
    gaps: dict[str, list[int]] = {name: [] for name in columns}
    for row in table.rows:
        cells = {name: written_text(table, row, column) for name, column in columns.items()}
        empty = [name for name, cell in cells.items() if not cell.strip()]
        if len(empty) < len(cells) and (answer := written_text(table, row, response)).strip():
            entries.append(Entry(row.number, *_joined(template.filled(cells), answer)))
            for name in empty:
                gaps[name].append(row.number)
    for name, rows in gaps.items():
        note_rows(table.source, rows, f"with nothing for {{{name}}} in the prompt")
    return entries


def _joined(prompt: str, response: str) -> tuple[str, str]:
    """GPT-2 keeps a space with the word after it, so spaces at the join are the response's."""
    if not (prompt[-1].isspace() or response[0].isspace()):
        return prompt, f" {response}"
    bare = prompt.rstrip(" ")
    return bare, prompt[len(bare) :] + response
