"""generation_config.json, which is carried over, and the ids at which generation ends."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._checkpoints.files import read_json_object, reading
from gptkern._checkpoints.hub import HubRepository
from gptkern._checkpoints.huggingface import token_ids
from gptkern._checkpoints.places import Place
from gptkern._checkpoints.tokenizers import GPT2_EOT_ID
from gptkern.config import Config

NAME = "generation_config.json"
_END = "eos_token_id"


def read(place: Place, config: Config) -> dict[str, Any]:
    if config.n_classes:
        return {}
    if isinstance(place, HubRepository):
        place.complete(NAME)
    if not (path := place.find(NAME, download=False)):
        return {}
    settings = read_json_object(path)
    with reading(path):
        token_ids(_END, settings, config.vocab_size)
    return settings


def end_ids(model: Checkpoint) -> tuple[int, ...]:
    """The end token, and then any others that config.json and generation_config.json list."""
    first, size = model.tokenizer.eos_id(model.config), model.config.vocab_size
    listed = [*token_ids(_END, model.settings, size), *token_ids(_END, model.generation, size)]
    # The tokenizer may have overruled config.json's lone id, and transformers writes GPT-2's into
    # any file. Either counts only if it is no ordinary word.
    doubtful = (model.settings.get(_END), GPT2_EOT_ID)
    others = [
        id_
        for id_ in listed
        if id_ != first and (id_ not in doubtful or id_ in model.tokenizer.specials().added)
    ]
    return tuple(dict.fromkeys(others if first is None else [first, *others]))


def without_ends(model: Checkpoint) -> Checkpoint:
    """For a model whose end token the caller has chosen."""
    settings, generation = (
        {key: value for key, value in one.items() if key != _END}
        for one in (model.settings, model.generation)
    )
    return replace(model, settings=settings, generation=generation)


def to_write(model: Checkpoint) -> Mapping[str, Any]:
    """Empty where transformers should go by config.json, as it did for the source."""
    config, ends = model.config, end_ids(model)
    if config.n_classes or (model.settings and not model.generation and len(ends) < 2):
        return {}
    # Without a length, transformers' pipeline would run past a short context.
    settings = model.generation or {"max_length": config.context_length}
    ids = {
        "bos_token_id": model.tokenizer.bos_id(config),
        _END: list(ends) if len(ends) > 1 else next(iter(ends), None),
    }
    return {**settings, **ids}
