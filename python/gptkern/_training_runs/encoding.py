"""Turns what was read into data to train on, and data to validate by."""

import hashlib
import io
import reprlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

import numpy as np

from gptkern._base.examples import IGNORED
from gptkern._base.notes import note
from gptkern._tables.table import listing
from gptkern._text.codec import TextCodec
from gptkern._text.long_texts import encode_in_pieces
from gptkern._training_runs.datasets import (
    Dataset,
    Example,
    Examples,
    Ids,
    Span,
    Windows,
    shuffled,
)
from gptkern._training_runs.inputs import Entry, Input, note_rows
from gptkern._training_runs.labels import class_key, class_numbers
from gptkern._training_runs.token_files import TokenFile

# A tenth is held out, up to these.
_MOST_HELD_TOKENS = 2**20  # of each file
_MOST_HELD_ROWS = 1000

File = Input | TokenFile


class Data(NamedTuple):
    train: Dataset
    valid: Dataset
    digests: list[str]  # of each file's ids and targets, with the validation files last


class Encoder(NamedTuple):
    codec: TextCodec
    context: int
    allow_special: bool

    def text(self, train: Sequence[File], valid: Sequence[File]) -> Data:
        streams = [
            file if isinstance(file, TokenFile) else self._joined(file) for file in (*train, *valid)
        ]
        digests = [
            ids.survey() if isinstance(ids, TokenFile) else _digest([ids]) for ids in streams
        ]
        for file, digest in zip(valid, digests[len(train) :], strict=True):
            if digest in digests[: len(train)]:
                note(f"{file.name} is also trained on, so the validation figures are too good")
        spans = [Span(ids, 0, len(ids) - 1) for ids in streams]
        kept, held = spans[: len(train)], spans[len(train) :]
        if not valid:
            edges = [span.stop - _held_tokens(span.stop) for span in spans]
            kept = [span._replace(stop=edge) for span, edge in zip(spans, edges, strict=True)]
            held = [span._replace(start=edge) for span, edge in zip(spans, edges, strict=True)]
        return Data(Windows(kept, self.context), Windows(held, self.context), digests)

    def examples(self, train: Sequence[Input], valid: Sequence[Input], labels: list[str]) -> Data:
        """With labels, each text's class; without, each prompt's response."""
        files = [
            self._classified(file, labels) if labels else self._answered(file)
            for file in (*train, *valid)
        ]
        digests = [_digest([part for example in file for part in example]) for file in files]
        kept, held = (
            Examples(example for file in some for example in file)
            for some in (files[: len(train)], files[len(train) :])
        )
        if not valid:
            kept, held = _hold_out(kept)
        _note_repeated(kept, held)
        return Data(kept, held, digests)

    def texts_to_classify(self, file: Input) -> list[Ids]:
        rows = [self._encode(file, entry) for entry in file.entries]
        long = (
            entry for entry, row in zip(file.entries, rows, strict=True) if len(row) > self.context
        )
        self._note_cut(file, [entry.row or 0 for entry in long])
        return [self.codec.or_start(row[: self.context]) for row in rows]

    def _joined(self, file: Input) -> Ids:
        """Each document between the start and end tokens, which for GPT-2 are one and the same."""
        end = [] if self.codec.eos_id is None else [self.codec.eos_id]
        start = [self.codec.start_id()] if end else []
        if len(file.entries) > 1 and not end:
            note(f"the model has no end-of-text token, so nothing parts the texts of {file.name}")
        joined = io.BytesIO()  # grows in place, where concatenating would hold every id twice
        for number, entry in enumerate(file.entries):
            before = start if number == 0 or start != end else []
            for ids in chain([before], self._pieces(file, entry), [end]):
                joined.write(np.asarray(ids, np.int32).data)
        self._note_special(file)
        return np.frombuffer(joined.getbuffer(), np.int32)

    def _classified(self, file: Input, labels: list[str]) -> list[Example]:
        numbers = class_numbers(labels)
        for entry in file.entries:
            if class_key(entry.answer) not in numbers:
                raise ValueError(
                    f"{file.name}, row {entry.row}: the label {reprlib.repr(entry.answer)} is not "
                    f"among those of the training data, {listing(labels)}"
                )
        self._note_special(file)
        classes = (numbers[class_key(entry.answer)] for entry in file.entries)
        return list(map(Example, self.texts_to_classify(file), classes))

    def _answered(self, file: Input) -> list[Example]:
        if self.codec.eos_id is None:
            raise ValueError("this model has no end-of-text token, with which to end a response")
        examples, cut, dropped = [], [], []
        for entry in file.entries:
            prompt = self.codec.or_start(self._encode(file, entry))
            with _naming(file, entry):
                response = self.codec.encode_after(entry.answer, self.allow_special)
            ids = np.concatenate([prompt, response, [self.codec.eos_id]], dtype=np.int32)
            if len(prompt) > self.context:
                dropped.append(entry.row or 0)
                continue
            if len(ids) - 1 > self.context:
                cut.append(entry.row or 0)
            ids = ids[: self.context + 1]
            targets = ids[1:].copy()
            targets[: len(prompt) - 1] = IGNORED
            examples.append(Example(ids[:-1], targets))
        self._note_special(file)
        self._note_cut(file, cut)
        note_rows(file.name, dropped, f"left out for a prompt {self._too_long}")
        return examples

    def _encode(self, file: Input, entry: Entry) -> Ids:
        return np.concatenate(list(self._pieces(file, entry)))

    def _pieces(self, file: Input, entry: Entry) -> Iterator[Ids]:
        with _naming(file, entry):
            for _, ids in encode_in_pieces(self.codec, entry.text, self.allow_special):
                yield ids

    @property
    def _too_long(self) -> str:
        return f"too long for the context of {self.context:,} tokens"

    def _note_cut(self, file: Input, rows: list[int]) -> None:
        note_rows(file.name, rows, f"cut short for being {self._too_long}")

    def _note_special(self, file: Input) -> None:
        texts = (text for entry in file.entries for text in (entry.text, entry.answer))
        if not self.allow_special and (
            token := next(filter(None, map(self.codec.special_in, texts)), None)
        ):
            note(
                f"{file.name}: {token} was read as plain text; with --allow-special it is the "
                "model's own token"
            )


@contextmanager
def _naming(file: Input, entry: Entry) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        place = file.name if entry.row is None else f"{file.name}, row {entry.row}"
        raise ValueError(f"{place}: {error}") from error


def _held_tokens(n_targets: int) -> int:
    return min(-(-n_targets // 10), _MOST_HELD_TOKENS) if n_targets > 1 else 0


def _hold_out(examples: Examples) -> tuple[Examples, Examples]:
    """The same share of each class, but never its last row. No seed, so that runs compare."""
    classes = defaultdict(list)
    for index, example in enumerate(examples):
        classes[example.targets if isinstance(example.targets, int) else 0].append(index)
    held = set()
    for rows in classes.values():
        share = -(-len(rows) * _MOST_HELD_ROWS // max(len(examples), 10 * _MOST_HELD_ROWS))
        places = range(min(share, len(rows) - 1))
        held |= {rows[shuffled(place, len(rows), "held out")] for place in places}
    return (
        Examples(example for index, example in enumerate(examples) if index not in held),
        Examples(examples[index] for index in sorted(held)),
    )


def _note_repeated(train: Examples, valid: Examples) -> None:
    counts = Counter(example.inputs.tobytes() for example in valid)
    if count := sum(counts.pop(example.inputs.tobytes(), 0) for example in train):
        note(
            f"the training data repeats {count:,} of the {len(valid):,} rows to validate on, so "
            "the validation figures may be too good for new texts"
        )


def _digest(parts: Sequence[Ids | int]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        ids = np.ascontiguousarray(part, "<i4")
        digest.update(len(ids).to_bytes(8, "little"))
        digest.update(ids.data)
    return digest.hexdigest()
