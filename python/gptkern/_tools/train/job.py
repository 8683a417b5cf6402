"""All that is read and decided before the first step. Nothing here writes a file."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gptkern._base.notes import note
from gptkern._base.paths import DEFAULT_MODEL, Source
from gptkern._base.text import END_OF_TEXT
from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._checkpoints.huggingface import labels_in
from gptkern._checkpoints.loading import load_tokenizer, open_checkpoint
from gptkern._checkpoints.text_rule import TextRule
from gptkern._checkpoints.tokenizers import character_tokenizer
from gptkern._checkpoints.untrained import untrained
from gptkern._inference.classifier_rows import ClassifierRows
from gptkern._inference.codec import TextCodec
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.inputs.table import listing
from gptkern._tools.train.datasets import Dataset
from gptkern._tools.train.encoding import Encoder, File
from gptkern._tools.train.inputs import Entry, Input, read_input
from gptkern._tools.train.labels import are_same_classes, in_order_of, labels_among
from gptkern._tools.train.options import Options, Start
from gptkern._tools.train.plan import NEW_SHAPE, context_for, plan_for
from gptkern._tools.train.record import Record
from gptkern._tools.train.token_files import TokenFile, is_token_file
from gptkern._training.options import AdamW, LoRA
from gptkern.config import Config
from gptkern.tokenizer import Tokenizer
from gptkern.trainer import Trainer


@dataclass(frozen=True)
class Job:
    options: Options
    source: Source | Config
    loading: dict[str, Any]
    sources: list[str]  # where the model to start from and its tokenizer were read
    codec: TextCodec
    text_rule: TextRule  # for a classifier
    labels: list[str]
    has_new_weights: bool  # a new model, or a new class head
    train: Dataset
    valid: Dataset
    is_regrouped: bool
    record: Record

    def new_trainer(self, threads: int | None) -> Trainer:
        options, plan = self.options, self.record.plan
        beta1, beta2 = plan.betas
        return Trainer(
            self.source,
            optimizer=AdamW(
                plan.lr, (beta1, beta2), weight_decay=plan.weight_decay, clip=plan.clip
            ),
            trainable=plan.trainable,
            lora=LoRA(options.lora, 2 * options.lora) if options.lora else None,
            labels=self.labels or None,
            dropout=options.dropout,
            seed=options.seed,
            dtype=options.dtype,
            threads=threads,
            **self.loading,
        )


def prepare(
    train: Sequence[str],
    valid: Sequence[str],
    reader: Reader,
    options: Options,
    start: Start,
    earlier: Record | None,
    characters: Tokenizer | None,
) -> Job:
    """A run that goes on keeps its `earlier` context and classes, and its `characters`."""
    names = [*train, *valid]
    plan, reader = earlier.plan if earlier else None, reader.among(names)
    token_files = list(filter(is_token_file, names))
    if token_files and options.kind != "text":
        raise ValueError(f"{token_files[0]} holds token ids, but labels and prompts need a table")
    inputs = {name: read_input(name, options, reader) for name in names if name not in token_files}
    labels = []
    if options.kind == "classes":
        labels = labels_among(entry.answer for name in train for entry in inputs[name].entries)

    loading = dict(start.loading)
    source: Source | Config
    if options.new:
        tokenizer = _new_tokenizer(options, loading.get("tokenizer"), inputs, train, token_files)
        model_digest = tokenizer._backend.fingerprint()
        if characters and _tokens_of(characters) != _tokens_of(tokenizer):
            tokenizer = characters
            inputs = {name: _spelt_in(characters, file, options) for name, file in inputs.items()}
        context = plan.context if plan else context_for(options, None)
        source = _new_config(options, tokenizer.vocab_size, context)
        model, loading = untrained(source, options.seed, tokenizer), {"tokenizer": tokenizer}
    else:
        source = DEFAULT_MODEL if start.model is None else start.model
        model = _open(source, loading, options)
        context = plan.context if plan else context_for(options, model.config.context_length)
        config = model.config
        if config.classify_padded and config.n_classes == len(labels):
            raise ValueError(
                f"the head of {source} is for texts padded to one length, and this run pads none; "
                "start from a language model"
            )
        labels = in_order_of(labels, labels_in(model.settings, config) or [])
        model_digest = model.digest(json.dumps([config.n_heads, config.eps, config.activation]))
    if earlier and are_same_classes(labels, earlier.labels):
        labels = earlier.labels

    codec = TextCodec.of(model)
    rule = TextRule(context, trim=True, allow_special=options.allow_special, column=options.column)
    encoder = Encoder(codec, context, options.allow_special, not (valid or options.valid))
    if options.kind == "text":
        vocab_size = model.config.vocab_size
        for meta in _metas_beside(token_files):
            _require_characters(meta, codec, vocab_size)
        files: list[File] = [inputs.get(name) or TokenFile(name, vocab_size) for name in names]
        data = encoder.text(files[: len(train)], files[len(train) :])
    else:
        tables = [inputs[name] for name in train], [inputs[name] for name in valid]
        if labels:
            data = encoder.classes(*tables, labels, ClassifierRows(model, rule))
        else:
            data = encoder.responses(*tables)
    for some, dataset, use in ((train, data.train, "train"), (valid, data.valid, "validate")):
        if some and not len(dataset):
            raise ValueError(f"nothing is left to {use} on in {', '.join(some)}")
    if encoder.holds_out and not len(data.valid):
        note(
            "there is too little data to hold any out, so the validation figures are those of the "
            "training data, and too good; give a --valid file, or --valid none"
        )
        data = data._replace(valid=data.train)

    digests = zip(names, data.digests, strict=True)
    record = Record(
        options.given(),
        model_digest,
        [{"name": Path(name).name, "sha256": digest} for name, digest in digests],
        len(valid),
        labels,
        plan_for(options, model.config, model_digest, context, data.train, data.valid),
    )
    places = [start.model, model.origin.source, model.origin.adapter, start.loading["tokenizer"]]
    return Job(
        options=options,
        source=source,
        loading=loading,
        sources=[str(place) for place in places if isinstance(place, str | os.PathLike)],
        codec=codec,
        text_rule=rule,
        labels=labels,
        has_new_weights=options.new or len(labels) != (model.config.n_classes or 0),
        train=data.train,
        valid=data.valid,
        is_regrouped=data.is_regrouped,
        record=record,
    )


def _open(source: Source, loading: dict[str, Any], options: Options) -> Checkpoint:
    model = open_checkpoint(source, **loading)
    if model.config.n_classes and options.kind != "classes":
        raise ValueError(f"{source} is a classifier, so it can only learn labels; give --label")
    return model


def _metas_beside(token_files: Sequence[str]) -> list[Path]:
    """Where nanoGPT lists the characters that its ids stand for."""
    paths = dict.fromkeys(Path(name).with_name("meta.pkl") for name in token_files)
    return list(filter(Path.is_file, paths))


def _require_characters(meta: Path, codec: TextCodec, vocab_size: int) -> None:
    listed = load_tokenizer(meta)
    ids = list(range(listed.vocab_size))
    if len(ids) != vocab_size or codec.continuation_at_hand([], ids) not in (
        None,
        listed.decode(ids),
    ):
        raise ValueError(
            f"{meta} says that the ids beside it stand for {len(ids):,} characters, which are not "
            f"the model's {vocab_size:,} tokens; give the text itself, or train a --new model on "
            "those ids alone"
        )


def _new_tokenizer(
    options: Options,
    given: Tokenizer | Source | None,
    inputs: dict[str, Input],
    train: Sequence[str],
    token_files: Sequence[str],
) -> Tokenizer:
    given = given or next(iter(_metas_beside(token_files)), None)
    if given or not options.characters:
        return given if isinstance(given, Tokenizer) else load_tokenizer(given or DEFAULT_MODEL)
    if token_files:
        raise ValueError(
            f"{token_files[0]} holds ids, not characters, and has no meta.pkl beside it; name "
            "one with --tokenizer, in place of --characters"
        )
    entries = [entry for file in inputs.values() for entry in file.entries]
    texts = [entry.text for entry in entries]
    if options.kind == "responses":
        texts += [entry.answer for entry in entries]
    is_several = sum(len(inputs[name].entries) for name in train) > 1
    has_ends = options.kind == "responses" or (options.kind == "text" and is_several)
    if options.allow_special and any(END_OF_TEXT in text for text in texts):
        has_ends = True
    if not (characters := sorted({character for text in texts for character in set(text)})):
        raise ValueError(f"nothing is left to train on in {', '.join(inputs)}")
    return character_tokenizer(characters, end_of_text=has_ends)


def _tokens_of(tokenizer: Tokenizer) -> list[str]:
    return list(map(tokenizer.token_text, range(tokenizer.vocab_size)))


def _spelt_in(characters: Tokenizer, file: Input, options: Options) -> Input:
    """A model that has begun to learn cannot get more tokens."""
    known = set(_tokens_of(characters))
    lost: set[str] = set()

    def spelt(text: str) -> str:
        lost.update(unknown := set(text) - known)
        return text.translate(dict.fromkeys(map(ord, unknown)))

    entries = [
        Entry(row, spelt(text), spelt(answer) if options.kind == "responses" else answer)
        for row, text, answer in file.entries
    ]
    if lost:
        note(f"{file.name}: the run's model has no token for {listing(sorted(lost))}; left out")
    return Input(file.name, entries)


def _new_config(options: Options, vocab_size: int, context: int) -> Config:
    layers, heads, width = (getattr(options, name) or usual for name, usual in NEW_SHAPE.items())
    if width % heads:
        raise ValueError(f"--heads must divide --width, but they are {heads} and {width}")
    return Config(vocab_size, context, width, heads, layers, qkv_bias=True, tie_weights=True)
