"""The model that a run begins with. It is opened and checked before memory is taken to train it."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gptkern import Config, Tokenizer, load_tokenizer
from gptkern._base.notes import note
from gptkern._base.options import among, given
from gptkern._base.paths import DEFAULT_MODEL, Source
from gptkern._base.text import END_OF_TEXT
from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._checkpoints.huggingface import labels_in
from gptkern._checkpoints.loading import open_checkpoint
from gptkern._checkpoints.options import Loading
from gptkern._checkpoints.tokenizers import character_tokenizer, learnt_tokenizer
from gptkern._checkpoints.untrained import untrained
from gptkern._text.templates import PLAIN_WORDS
from gptkern._tools.train.inputs import InputFile
from gptkern._tools.train.options import NEW_SHAPE, Task, TrainOptions, task_of

_LEAST_LEARNT = 257


class StartingModel(NamedTuple):
    source: Source | Config  # with `loading`, what a Trainer takes
    loading: Loading
    checkpoint: Checkpoint
    digest: str  # runs store it, so what goes in may never change

    @property
    def config(self) -> Config:
        return self.checkpoint.config

    @property
    def labels(self) -> list[str]:
        return labels_in(self.checkpoint.settings, self.config) or []

    def places(self, options: TrainOptions) -> list[str]:
        """Where it and its tokenizer were read."""
        origin = self.checkpoint.origin
        found = (options["model"], origin.source, origin.adapter, options["tokenizer"])
        return [str(place) for place in found if isinstance(place, str | os.PathLike)]


def pretrained(options: TrainOptions) -> StartingModel:
    source = DEFAULT_MODEL if options["model"] is None else options["model"]
    loading = among(Loading, options)
    checkpoint = open_checkpoint(source, **loading)
    config = checkpoint.config
    if config.n_classes and task_of(options) != "classes":
        raise ValueError(f"{source} is a classifier, so it can only learn labels; give --label")
    digest = checkpoint.digest(json.dumps([config.n_heads, config.eps, config.activation]))
    return StartingModel(source, loading, checkpoint, digest)


def new(options: TrainOptions, tokenizer: Tokenizer | None, context: int) -> StartingModel:
    """`tokenizer` is None for token files with a --vocab-size."""
    shape = NEW_SHAPE | given(TrainOptions, options)
    layers, heads, width = (shape[name] for name in NEW_SHAPE)
    if width % heads:
        raise ValueError(f"--heads must divide --width, but they are {heads} and {width}")
    n_tokens, asked = tokenizer.vocab_size if tokenizer else 0, options["vocab_size"]
    if options["tokenizer"] and asked and asked < n_tokens:
        raise ValueError(
            f"--vocab-size must be at least the --tokenizer's {n_tokens:,}, not {asked}"
        )
    size = asked if asked and (options["tokenizer"] or not tokenizer) else n_tokens
    config = Config(size, context, width, heads, layers, qkv_bias=True, tie_weights=True)
    checkpoint = untrained(config, options["seed"], tokenizer)
    digest = tokenizer._backend.fingerprint() if tokenizer else ""  # the options give the weights
    return StartingModel(config, {"tokenizer": tokenizer}, checkpoint, digest)


def new_tokenizer(
    options: TrainOptions,
    task: Task,
    inputs: dict[str, InputFile],
    train: Sequence[str],
    token_files: Sequence[str],
) -> Tokenizer | None:
    named = options["tokenizer"] or next(iter(metas_beside(token_files)), None)
    if size := options["vocab_size"]:
        if inputs and (named or token_files):
            raise ValueError(
                f"--vocab-size learns a tokenizer for {next(iter(inputs))}, so it cannot go with "
                + (f"the ids in {token_files[0]}" if token_files else "--tokenizer")
            )
        if not named:
            return _learnt([inputs[name] for name in train], task, size) if inputs else None
    if named or not options["characters"]:
        return named if isinstance(named, Tokenizer) else load_tokenizer(named or DEFAULT_MODEL)
    if token_files:
        raise ValueError(
            f"{token_files[0]} holds ids, not characters, and has no meta.pkl beside it; name "
            "one with --tokenizer, in place of --characters"
        )
    texts = _texts(list(inputs.values()), task)
    is_several = sum(len(inputs[name].entries) for name in train) > 1
    has_ends = task == "responses" or (task == "text" and is_several)
    if options["allow_special"] and any(END_OF_TEXT in text for text in texts):
        has_ends = True
    characters = sorted({character for text in texts for character in set(text)})
    return character_tokenizer(characters, end_of_text=has_ends)


def _learnt(files: Sequence[InputFile], task: Task, size: int) -> Tokenizer:
    if size < _LEAST_LEARNT:
        raise ValueError(
            f"--vocab-size must be at least {_LEAST_LEARNT}, for each byte and end-of-text, not "
            f"{size}; --characters makes do with fewer"
        )
    tokenizer = learnt_tokenizer(_texts(files, task), size)
    if tokenizer.vocab_size < size:
        note(f"the text gives only {tokenizer.vocab_size:,} tokens, not --vocab-size {size}")
    return tokenizer


def _texts(files: Sequence[InputFile], task: Task) -> list[str]:
    """All that a new model reads in these files."""
    texts = [text for file in files for text in file.texts(task == "responses")]
    if not texts:
        raise ValueError(f"nothing is left to train on in {', '.join(file.name for file in files)}")
    return texts + [PLAIN_WORDS for file in files if file.has_chats for _ in file.entries]


def metas_beside(token_files: Sequence[str]) -> list[Path]:
    """Where nanoGPT lists the characters that its ids stand for."""
    paths = dict.fromkeys(Path(name).with_name("meta.pkl") for name in token_files)
    return list(filter(Path.is_file, paths))
