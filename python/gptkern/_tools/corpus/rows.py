"""Scoring the lines of one part. This is all that a worker does."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from gptkern import GPT2, Perplexity
from gptkern._base.batches import BATCH_CHARACTERS, by_size
from gptkern._base.notes import collecting_notes, note
from gptkern._base.text import END_OF_TEXT
from gptkern._tools.cli.output import TOTALS, totals_of
from gptkern._tools.corpus.options import CorpusOptions
from gptkern._tools.inputs import json_rows, text_files, typed_json
from gptkern._tools.inputs.fields import MISSING, field_of
from gptkern._tools.inputs.streams import Stream
from gptkern._tools.inputs.table import listing

MAX_ID_DIGITS = 4300  # Python's `json` refuses a longer integer, and with it the whole part


@dataclass(frozen=True)
class Part:
    name: str
    file: str
    first_line: int
    lines: list[bytes]


class _ParsedLine(NamedTuple):
    number: int
    id: object
    text: str
    error: str | None


def score_part(
    model: GPT2, part: Part, options: CorpusOptions, advance: Callable[[int], None] = lambda _: None
) -> bytes:
    """The content of the part's file. `advance` hears how many bytes of input are done."""
    numbered = enumerate(part.lines, part.first_line)
    lines = (_read(number, line, options) for number, line in numbered)
    output = []
    longest = 4 * (options["max_tokens"] or BATCH_CHARACTERS)  # about the characters that are read
    for batch in by_size(lines, lambda line: min(len(line.text), longest) + 1, BATCH_CHARACTERS):
        scores = _score(model, [line.text for line in batch], options)
        for line, score in zip(batch, scores, strict=True):
            row = {"file": part.file, "line": line.number, "id": line.id}
            if isinstance(score, Perplexity) and not line.error:
                row |= {**totals_of(score), "error": None}
            else:
                row |= {**dict.fromkeys(TOTALS), "error": line.error or score}
            # The row around the id does not count towards the id's depth.
            output.append(typed_json.dumps(row, ensure_ascii=True, depth=-1) + "\n")
            advance(len(part.lines[line.number - part.first_line]))
    return "".join(output).encode()


def _score(model: GPT2, texts: list[str], options: CorpusOptions) -> Sequence[Perplexity | str]:
    """For each text its totals, or why the model refuses it."""
    try:
        with collecting_notes() as notes:
            scores = model.perplexity(
                texts, stride=options["stride"], max_tokens=options["max_tokens"]
            )
    except ValueError as error:
        if len(texts) == 1:
            return [str(error)]
        return [_score(model, [text], options)[0] for text in texts]
    for message in notes:
        if "--allow-special" not in message:  # a corpus has no such flag, and a note of its own
            note(message)
    return scores


def first_record(streams: Iterable[Stream], field: str) -> dict[str, object] | None:
    """The first line with a text. Refuses a job in which every line would fail."""
    first_fault = None
    for stream in streams:
        for number, line in enumerate(stream.lines(), 1):
            try:
                _text_of(record := _parse(line), field)
                return record
            except ValueError as error:
                if line.strip():
                    is_json = line.lstrip().startswith((b"{", b"["))
                    cause = error if is_json else "it looks like CSV or plain text"
                    first_fault = first_fault or f"{stream.path}:{number}: {cause}"
    if first_fault:
        raise ValueError(
            f"no row has a text in --field; {first_fault}. JSON Lines have one object on each "
            f"line, such as {typed_json.dumps({field: 'A text.'})}"
        )
    return None


def noting_end_of_text(parts: Iterable[Part], field: str) -> Iterator[Part]:
    """Passes the parts on, with a note on the first text that spells the end-of-text token."""
    noted, marker = False, END_OF_TEXT.encode()
    for part in parts:
        for number, line in enumerate(part.lines, part.first_line):
            with suppress(ValueError):
                if not noted and marker in line and END_OF_TEXT in _text_of(_parse(line), field):
                    noted = True
                    note(
                        f"{part.file}:{number}: {END_OF_TEXT} is read as plain text, here and in "
                        "any later line; give each document a line of its own"
                    )
        yield part


def _check_id(value: object, depth: int = 0) -> None:
    if isinstance(value, list | dict):
        if depth == typed_json.MAX_DEPTH:
            raise ValueError(f"the id is nested more than {typed_json.MAX_DEPTH} levels deep")
        for item in value.values() if isinstance(value, dict) else value:
            _check_id(item, depth + 1)
    elif isinstance(value, typed_json.Number):
        digits = value.removeprefix("-")
        if len(digits) > MAX_ID_DIGITS and digits.isdecimal():
            raise ValueError(f"the id has more than {MAX_ID_DIGITS:,} digits; make it a string")


def _text_of(record: dict[str, object], field: str) -> str:
    if (text := field_of(record, field)) is MISSING:
        raise ValueError(f"no field {field!r} among {listing(list(record))}")
    if type(text) is not str:
        raise ValueError(f"the field {field!r} is not a string")
    return text


def _read(number: int, line: bytes, options: CorpusOptions) -> _ParsedLine:
    identifier = None
    try:
        record = _parse(line)
        _check_id(given := field_of(record, options["id_field"]))
        identifier = None if given is MISSING else given
        return _ParsedLine(number, identifier, _text_of(record, options["field"]), None)
    except ValueError as error:
        return _ParsedLine(number, identifier, "", str(error))


def _parse(line: bytes) -> dict[str, object]:
    if len(line) > text_files.MAX_LINE_BYTES:
        raise ValueError(f"the line is longer than {text_files.MAX_LINE_BYTES:,} bytes")
    if not line.strip():
        raise ValueError("the line is blank")
    try:
        return json_rows.as_record(typed_json.loads(line.rstrip().decode("utf-8-sig")))
    except UnicodeDecodeError as error:
        raise ValueError(f"not UTF-8 ({error.reason}: byte {error.start + 1})") from None
