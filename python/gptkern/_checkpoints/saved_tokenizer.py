"""A tokenizer's files as they are saved, so that transformers 4 and 5 feed the model as we do."""

import json
from contextlib import suppress
from typing import Any

from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._checkpoints.text_rule import TextRule
from gptkern._text.classes import GPT2_CLASS
from gptkern._text.settings import SETTINGS, parse

# Older versions of transformers stored where they had found the files.
_PATHS = ("name_or_path", "tokenizer_file", "special_tokens_map_file", "vocab_file", "merges_file")


def files(model: Checkpoint) -> dict[str, bytes]:
    contents = dict(model.tokenizer.files())
    if contents:
        with suppress(ValueError, AttributeError):  # a damaged tokenizer must not cost the save
            earlier = parse(contents, SETTINGS)
            settings = {key: value for key, value in earlier.items() if key not in _PATHS}
            if "tokenizer.json" in contents or "vocab.json" in contents:
                # An adapter's folder has no config.json from which to tell the class.
                settings["tokenizer_class"] = settings.get("tokenizer_class") or GPT2_CLASS
            contents[SETTINGS] = json.dumps(settings | _for_model(model), indent=2).encode()
    return contents


def pad_id(model: Checkpoint) -> int | None:
    """A classifier's. transformers reads at the last other id, so no row may end in a new one.

    That is known only of a model whose rows were made from texts, by a rule with a length.
    """
    if isinstance(stated := model.settings.get("pad_token_id"), int):
        return stated
    specials, rule = model.tokenizer.specials(), TextRule.stored_in(model.settings)
    if rule.max_tokens is None or rule.allow_special:
        return None
    ids = (
        id_
        for id_ in (specials.pad, specials.end, specials.end_of_text)
        if id_ not in specials.after
    )
    return next((id_ for id_ in ids if id_ is not None and id_ < model.config.vocab_size), None)


def _for_model(model: Checkpoint) -> dict[str, Any]:
    specials, context = model.tokenizer.specials(), model.config.context_length
    # Version 4 would also return token_type_ids, whose embeddings GPT-2 adds to the tokens'.
    settings: dict[str, Any] = {"model_input_names": ["input_ids", "attention_mask"]}
    length = specials.max_tokens
    if model.config.n_classes:
        rule = TextRule.stored_in(model.settings)
        length = rule.max_tokens or (None if rule.plain else length)
        if (pad := pad_id(model)) is not None and pad in specials.added:
            settings |= {"pad_token": specials.added[pad], "padding_side": "right"}
    return settings | {"model_max_length": min(length or context, context)}
