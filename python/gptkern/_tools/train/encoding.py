"""Turns what was read into rows of ids to train on, and rows to validate by."""

import hashlib
import io
import reprlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from gptkern import GPT2, Tokenizer, Trainer
from gptkern._base.examples import IGNORED
from gptkern._base.notes import note
from gptkern._checkpoints.text_rule import TextRule
from gptkern._inference.chat.format import ChatFormat, our_template
from gptkern._inference.classifier_rows import ClassifierRows
from gptkern._inference.codec import TextCodec
from gptkern._inference.long_texts import encode_in_pieces
from gptkern._tools.inputs.documents import note_rows
from gptkern._tools.inputs.table import listing
from gptkern._tools.train import holding_out
from gptkern._tools.train.datasets import Dataset, Example, Examples, Ids, Windows
from gptkern._tools.train.holding_out import EncodedDocument, SplitSpans
from gptkern._tools.train.inputs import Entry, InputFile
from gptkern._tools.train.labels import class_key, class_numbers
from gptkern._tools.train.options import TrainOptions
from gptkern._tools.train.starting_model import StartingModel
from gptkern._tools.train.template import Template
from gptkern._tools.train.token_files import TokenFile

# How much of a file shows whether the tokenizer knows its language.
_SAMPLES, _SAMPLE_CHARACTERS = 256, 256

File = InputFile | TokenFile


class Splits(NamedTuple):
    train: Dataset
    valid: Dataset
    digests: list[str]  # of each file's ids and targets, with the validation files last
    # Whether version 1 of the format, which knew neither documents nor copies, had other rows.
    is_regrouped: bool


class Encoder:
    def __init__(self, model: StartingModel, options: TrainOptions, context: int) -> None:
        self._model = replace(model.checkpoint, tensors={})
        self._codec, self._context = TextCodec(self._model), context
        self._allow_special, self._holds_out = options["allow_special"], not options["valid"]
        self._rule = TextRule(
            context, trim=True, allow_special=self._allow_special, column=options["column"]
        )

    def decode(self, ids: list[int]) -> str | None:
        """None without a tokenizer, which a run on token files does not need."""
        return self._codec.continuation_at_hand([], ids)

    def store_text_rule(self, trainer: Trainer) -> None:
        """A classifier is saved with how its texts became rows, so that it reads later ones so."""
        trainer._set_text_rule(self._rule)

    def chat_tokenizer(self, prompt: str | None) -> Tokenizer | None:
        """With the template to save for conversations or for a `prompt`, if the model has none."""
        tokenizer = self._codec.tokenizer
        around = Template(prompt).around_field() if prompt else []
        # A template cannot write a special token as plain text, as this prompt does.
        is_alike = around and (self._allow_special or not tokenizer.special_in(prompt or ""))
        if prompt and not is_alike:
            return None
        if not tokenizer.chat_template:
            return tokenizer.with_chat_template(our_template(self._codec, around))
        if prompt and tokenizer.chat_template != our_template(self._codec, around):
            note("the model keeps its own chat template, so `chat` will not use this --prompt")
        return None

    def text(self, train: Sequence[File], valid: Sequence[File]) -> Splits:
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
        parts = self._parts(sides[0], self._holds_out)
        given = self._parts(sides[1], False)
        kept = [span for part in parts for span in part.kept]
        held = [span for part in parts for span in part.held]
        is_regrouped = len(parts) + len(given) < len(read) or (
            self._holds_out and not all(map(_is_cut_at_its_end, parts))
        )
        held += [span for part in given for span in part.kept]
        return Splits(
            Windows(kept, self._context), Windows(held, self._context), digests, is_regrouped
        )

    def classes(
        self, train: Sequence[InputFile], valid: Sequence[InputFile], labels: list[str]
    ) -> Splits:
        rows = ClassifierRows(self._model, self._rule)
        files = [self._classified(file, labels, rows) for file in (*train, *valid)]
        return self._examples(files, len(train))

    def responses(self, train: Sequence[InputFile], valid: Sequence[InputFile]) -> Splits:
        return self._examples([self._answered(file) for file in (*train, *valid)], len(train))

    def chats(self, train: Sequence[InputFile], valid: Sequence[InputFile]) -> Splits:
        form = ChatFormat(self._codec, self._allow_special)
        return self._examples([self._replied(file, form) for file in (*train, *valid)], len(train))

    def _examples(self, files: Sequence[list[Example]], n_train: int) -> Splits:
        digests = [_digest([part] for example in file for part in example) for file in files]
        kept, held = (Examples(chain(*some)) for some in (files[:n_train], files[n_train:]))
        texts = [[example.inputs.tobytes() for example in some] for some in (kept, held)]
        _note_repeated(texts[0], texts[1], "rows")
        if not self._holds_out:
            return Splits(kept, held, digests, False)
        return Splits(*holding_out.of_examples(kept), digests, len(set(texts[0])) < len(kept))

    def _parts(
        self, files: Sequence[TokenFile | list[EncodedDocument]], holds_out: bool
    ) -> list[SplitSpans]:
        """Those of each token file, and where the first text stood, those of all the documents."""
        token_files = [file for file in files if isinstance(file, TokenFile)]
        parts = [SplitSpans([holding_out.whole(file)], []) for file in token_files]
        if holds_out:
            parts = holding_out.of_token_files(token_files)
        if documents := [one for file in files if isinstance(file, list) for one in file]:
            if len(documents) > 1 and self._codec.eos_id is None:
                note("the model has no end-of-text token, so nothing parts the documents")
            parts.insert(
                [isinstance(file, list) for file in files].index(True),
                holding_out.of_documents(documents)
                if holds_out
                else SplitSpans([holding_out.running_text(documents)], []),
            )
        return parts

    def _documents(self, file: InputFile) -> list[EncodedDocument]:
        """Each between the start and end tokens."""
        self._check_text(file)
        end = [] if self._codec.eos_id is None else [self._codec.eos_id]
        start = [self._codec.start_id()] if end else []
        n_shared = len(end) * (start == end)
        joined = io.BytesIO()  # grows in place, where concatenating would hold every id twice
        stops = [n_shared]
        for number, entry in enumerate(file.entries):
            with _naming(file, entry):
                pieces = encode_in_pieces(self._codec, entry.text, self._allow_special)
                before = start[n_shared if number else 0 :]
                for part in chain([before], (ids for _, ids in pieces), [end]):
                    joined.write(np.asarray(part, np.int32).data)
            stops.append(joined.tell() // np.int32().itemsize)
        ids = np.frombuffer(joined.getbuffer(), np.int32)
        return [
            EncodedDocument(entry.text, ids[first - n_shared : stop], n_shared)
            for entry, (first, stop) in zip(file.entries, pairwise(stops), strict=True)
        ]

    def _classified(
        self, file: InputFile, labels: list[str], rows: ClassifierRows
    ) -> list[Example]:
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

    def _answered(self, file: InputFile) -> list[Example]:
        if self._codec.eos_id is None:
            raise ValueError("this model has no end-of-text token, with which to end a response")
        self._check_text(file, with_answers=True)
        examples = []
        for entry in file.entries:
            with _naming(file, entry):
                prompt = self._codec.encode_prompt(entry.text, self._allow_special)
                prompt = self._codec.or_start(prompt)
                response = self._codec.encode_after(entry.answer, self._allow_special)
            ids = np.concatenate([prompt, response, [self._codec.eos_id]], dtype=np.int32)
            targets = ids[1:].copy()
            targets[: len(prompt) - 1] = IGNORED
            examples.append((ids[:-1], targets))
        return self._within_context(file, examples)

    def _replied(self, file: InputFile, form: ChatFormat) -> list[Example]:
        self._check_text(file)
        examples, shortened = [], []
        for entry in file.entries:
            with _naming(file, entry):
                inputs, targets, n_dropped = form.example(entry.turns, self._context)
            examples.append((inputs, targets))
            shortened += [entry.row or 0] * (n_dropped > 0)
        note_rows(file.name, shortened, f"lost the oldest turns for being {self._too_long}")
        return self._within_context(file, examples)

    def _within_context(self, file: InputFile, rows: list[tuple[Ids, Ids]]) -> list[Example]:
        examples, cut, dropped = [], [], []
        for entry, (inputs, targets) in zip(file.entries, rows, strict=True):
            if (targets[: self._context] == IGNORED).all():
                dropped.append(entry.row or 0)
                continue
            examples.append(Example(inputs[: self._context], targets[: self._context]))
            cut += [entry.row or 0] * (len(inputs) > self._context)
        self._note_cut(file, cut)
        note_rows(file.name, dropped, f"left out for a prompt {self._too_long}")
        return examples

    @property
    def _too_long(self) -> str:
        return f"too long for the context of {self._context:,} tokens"

    def _note_cut(self, file: InputFile, rows: list[int]) -> None:
        note_rows(file.name, rows, f"cut short for being {self._too_long}")

    def _check_text(self, file: InputFile, with_answers: bool = False) -> None:
        texts = file.texts(with_answers)
        if not self._allow_special and (
            token := next(filter(None, map(self._codec.tokenizer.special_in, texts)), None)
        ):
            note(
                f"{file.name}: {token} was read as plain text; with --allow-special it is the "
                "model's own token"
            )
        if not self._codec.backend.spells_text and self._is_mostly_unknown(texts):
            raise ValueError(
                f"the tokenizer has no tokens for most of {file.name}, so a model would learn "
                "nothing from it; start from a model for its language, or a --new one"
            )

    def _is_mostly_unknown(self, texts: Sequence[str]) -> bool:
        """By bytes, since one unknown token may stand for a whole sentence, or none at all."""
        backend = self._codec.backend
        places = [(text, n) for text in texts for n in range(0, len(text), _SAMPLE_CHARACTERS)]
        sampled = places[:: len(places) // _SAMPLES + 1]
        sample = "".join(text[n : n + _SAMPLE_CHARACTERS] + " " for text, n in sampled)
        ids = self._codec.tokenizer.encode(sample, allow_special=self._allow_special)
        known = b"".join(backend.token_bytes[id_] for id_ in ids if id_ != backend.unknown_id)
        return 2 * len(b"".join(known.split())) < len("".join(sample.split()).encode())


def classifier_encoding(model: GPT2) -> tuple[ClassifierRows, str | None]:
    """How a trained classifier reads a text, and the column that it was trained on."""
    checkpoint = model._without_weights
    rule = TextRule.stored_in(checkpoint.settings)
    return ClassifierRows(checkpoint, rule), rule.column


@contextmanager
def _naming(file: InputFile, entry: Entry) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        place = file.name if entry.row is None else f"{file.name}, row {entry.row}"
        raise ValueError(f"{place}: {error}") from error


def _identities(files: Sequence[TokenFile | list[EncodedDocument]]) -> list[str]:
    digests = [file.digest for file in files if isinstance(file, TokenFile)]
    return digests + [one.text for file in files if isinstance(file, list) for one in file]


def _is_cut_at_its_end(parts: SplitSpans) -> bool:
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
