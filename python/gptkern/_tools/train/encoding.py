"""Turns what was read into data to train on, and data to validate by."""

import hashlib
import io
import reprlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from gptkern._base.examples import IGNORED
from gptkern._base.notes import note
from gptkern._inference.classifier_rows import ClassifierRows
from gptkern._inference.codec import TextCodec
from gptkern._inference.long_texts import encode_in_pieces
from gptkern._tools.inputs.documents import note_rows
from gptkern._tools.inputs.table import listing
from gptkern._tools.train import holding_out
from gptkern._tools.train.datasets import Dataset, Example, Examples, Ids, Windows
from gptkern._tools.train.holding_out import Document, Parts
from gptkern._tools.train.inputs import Entry, Input
from gptkern._tools.train.labels import class_key, class_numbers
from gptkern._tools.train.token_files import TokenFile

# How much of a file shows whether the tokenizer knows its language.
_SAMPLES, _SAMPLE_CHARACTERS = 256, 256

File = Input | TokenFile


class Data(NamedTuple):
    train: Dataset
    valid: Dataset
    digests: list[str]  # of each file's ids and targets, with the validation files last
    # Whether version 1 of the format, which knew neither documents nor copies, had other rows.
    is_regrouped: bool


class Encoder(NamedTuple):
    codec: TextCodec
    context: int
    allow_special: bool
    holds_out: bool

    def text(self, train: Sequence[File], valid: Sequence[File]) -> Data:
        read = [
            file if isinstance(file, TokenFile) else self._documents(file)
            for file in (*train, *valid)
        ]
        digests = [
            one.digest if isinstance(one, TokenFile) else _digest([holding_out.pieces(one)])
            for one in read
        ]
        sides = read[: len(train)], read[len(train) :]
        _note_repeated(_identities(sides[0]), _identities(sides[1]), "documents")
        parts = self._parts(sides[0], self.holds_out)
        given = self._parts(sides[1], False)
        kept = [span for part in parts for span in part.kept]
        held = [span for part in parts for span in part.held]
        is_regrouped = len(parts) + len(given) < len(read) or (
            self.holds_out and not all(map(_is_cut_at_its_end, parts))
        )
        held += [span for part in given for span in part.kept]
        return Data(Windows(kept, self.context), Windows(held, self.context), digests, is_regrouped)

    def classes(
        self,
        train: Sequence[Input],
        valid: Sequence[Input],
        labels: list[str],
        rows: ClassifierRows,
    ) -> Data:
        files = [self._classified(file, labels, rows) for file in (*train, *valid)]
        return self._examples(files, len(train))

    def responses(self, train: Sequence[Input], valid: Sequence[Input]) -> Data:
        return self._examples([self._answered(file) for file in (*train, *valid)], len(train))

    def _examples(self, files: Sequence[list[Example]], n_train: int) -> Data:
        digests = [_digest([part] for example in file for part in example) for file in files]
        kept, held = (Examples(chain(*some)) for some in (files[:n_train], files[n_train:]))
        texts = [[example.inputs.tobytes() for example in some] for some in (kept, held)]
        _note_repeated(texts[0], texts[1], "rows")
        if not self.holds_out:
            return Data(kept, held, digests, False)
        return Data(*holding_out.of_examples(kept), digests, len(set(texts[0])) < len(kept))

    def _parts(self, files: Sequence[TokenFile | list[Document]], holds_out: bool) -> list[Parts]:
        """Those of each token file, and where the first text stood, those of all the documents."""
        token_files = [file for file in files if isinstance(file, TokenFile)]
        parts = [Parts([holding_out.whole(file)], []) for file in token_files]
        if holds_out:
            parts = holding_out.of_token_files(token_files)
        if documents := [one for file in files if isinstance(file, list) for one in file]:
            if len(documents) > 1 and self.codec.eos_id is None:
                note("the model has no end-of-text token, so nothing parts the documents")
            parts.insert(
                [isinstance(file, list) for file in files].index(True),
                holding_out.of_documents(documents)
                if holds_out
                else Parts([holding_out.running_text(documents)], []),
            )
        return parts

    def _documents(self, file: Input) -> list[Document]:
        """Each between the start and end tokens."""
        self._check_text(file)
        end = [] if self.codec.eos_id is None else [self.codec.eos_id]
        start = [self.codec.start_id()] if end else []
        n_shared = len(end) * (start == end)
        joined = io.BytesIO()  # grows in place, where concatenating would hold every id twice
        stops = [n_shared]
        for number, entry in enumerate(file.entries):
            with _naming(file, entry):
                pieces = encode_in_pieces(self.codec, entry.text, self.allow_special)
                before = start[n_shared if number else 0 :]
                for part in chain([before], (ids for _, ids in pieces), [end]):
                    joined.write(np.asarray(part, np.int32).data)
            stops.append(joined.tell() // np.int32().itemsize)
        ids = np.frombuffer(joined.getbuffer(), np.int32)
        return [
            Document(entry.text, ids[first - n_shared : stop], n_shared)
            for entry, (first, stop) in zip(file.entries, pairwise(stops), strict=True)
        ]

    def _classified(self, file: Input, labels: list[str], rows: ClassifierRows) -> list[Example]:
        self._check_text(file)
        numbers, examples, cut = class_numbers(labels), [], []
        for entry in file.entries:
            with _naming(file, entry):
                if (number := numbers.get(class_key(entry.answer))) is None:
                    raise ValueError(
                        f"the label {reprlib.repr(entry.answer)} is not among those of the "
                        f"training data, {listing(labels)}"
                    )
                ids, was_cut = rows.encode(entry.text)
            examples.append(Example(ids, number))
            cut += [entry.row or 0] * was_cut
        self._note_cut(file, cut)
        return examples

    def _answered(self, file: Input) -> list[Example]:
        if self.codec.eos_id is None:
            raise ValueError("this model has no end-of-text token, with which to end a response")
        self._check_text(file, with_answers=True)
        examples, cut, dropped = [], [], []
        for entry in file.entries:
            with _naming(file, entry):
                prompt = self.codec.encode_prompt(entry.text, self.allow_special)
                prompt = self.codec.or_start(prompt)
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
        self._note_cut(file, cut)
        note_rows(file.name, dropped, f"left out for a prompt {self._too_long}")
        return examples

    @property
    def _too_long(self) -> str:
        return f"too long for the context of {self.context:,} tokens"

    def _note_cut(self, file: Input, rows: list[int]) -> None:
        note_rows(file.name, rows, f"cut short for being {self._too_long}")

    def _check_text(self, file: Input, with_answers: bool = False) -> None:
        texts = [entry.text for entry in file.entries]
        texts += [entry.answer for entry in file.entries if with_answers]
        if not self.allow_special and (
            token := next(filter(None, map(self.codec.tokenizer.special_in, texts)), None)
        ):
            note(
                f"{file.name}: {token} was read as plain text; with --allow-special it is the "
                "model's own token"
            )
        if not self.codec.backend.spells_text and self._is_mostly_unknown(texts):
            raise ValueError(
                f"the tokenizer has no tokens for most of {file.name}, so a model would learn "
                "nothing from it; start from a model for its language, or a --new one"
            )

    def _is_mostly_unknown(self, texts: Sequence[str]) -> bool:
        """By bytes, since one unknown token may stand for a whole sentence, or none at all."""
        backend = self.codec.backend
        places = [(text, n) for text in texts for n in range(0, len(text), _SAMPLE_CHARACTERS)]
        sampled = places[:: len(places) // _SAMPLES + 1]
        sample = "".join(text[n : n + _SAMPLE_CHARACTERS] + " " for text, n in sampled)
        ids = self.codec.tokenizer.encode(sample, allow_special=self.allow_special)
        known = b"".join(backend.token_bytes[id_] for id_ in ids if id_ != backend.unknown_id)
        return 2 * len(b"".join(known.split())) < len("".join(sample.split()).encode())


@contextmanager
def _naming(file: Input, entry: Entry) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        place = file.name if entry.row is None else f"{file.name}, row {entry.row}"
        raise ValueError(f"{place}: {error}") from error


def _identities(files: Sequence[TokenFile | list[Document]]) -> list[str]:
    digests = [file.digest for file in files if isinstance(file, TokenFile)]
    return digests + [one.text for file in files if isinstance(file, list) for one in file]


def _is_cut_at_its_end(parts: Parts) -> bool:
    spans = [*parts.kept, *parts.held]
    return len(spans) == 2 and spans[0].ids is spans[1].ids and spans[0].stop == spans[1].start


def _note_repeated(train: Sequence[Hashable], valid: Sequence[Hashable], things: str) -> None:
    if count := sum(map(set(train).__contains__, valid)):
        note(
            f"the training data repeats {count:,} of the {len(valid):,} {things} to validate on, "
            "so the validation figures may be too good for new texts"
        )


def _digest(rows: Iterable[Sequence[Ids | int]]) -> str:
    """Each row is given in pieces."""
    digest = hashlib.sha256()
    for row in rows:
        pieces = [np.ascontiguousarray(piece, "<i4") for piece in row]
        digest.update(sum(map(len, pieces)).to_bytes(8, "little"))
        for piece in pieces:
            digest.update(piece.data)
    return digest.hexdigest()
