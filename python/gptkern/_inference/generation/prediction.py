"""Logits, and what is read from those of the last position: next tokens and classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern import ops
from gptkern._base import checks
from gptkern._base.notes import note
from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._checkpoints.text_rule import TextRule
from gptkern._inference.classifier_rows import ClassifierRows
from gptkern._inference.codec import TextCodec
from gptkern._inference.generation.prompts import encode_prompts, note_special
from gptkern._inference.network import Network
from gptkern._inference.rows import end_to_end


@dataclass(frozen=True)
class Candidate:
    """A token that may come next."""

    id: int
    token: str
    probability: float


def logits(network: Network, ids: ArrayLike) -> NDArray[np.float32]:
    batch = checks.token_ids("ids", ids, network.config.vocab_size)
    if batch.ndim not in (1, 2):
        raise ValueError(f"ids must have the shape (tokens,) or (batch, tokens), not {batch.shape}")
    n_tokens, n_outputs = batch.shape[-1], network.engine.n_outputs
    checks.require_fit("ids", n_tokens, network.config.context_length)
    out = np.empty((*batch.shape, n_outputs), np.float32)
    if batch.size:
        lengths = np.full(batch.size // n_tokens, n_tokens, np.int64)
        network.engine.logits(batch.ravel(), lengths, out.reshape(-1, n_outputs), last_only=False)
    return out


def next_tokens(
    network: Network, codec: TextCodec, prompt: str, k: int, allow_special: bool
) -> list[Candidate]:
    network.require_language_head("predict tokens")
    prompt, k = checks.text("prompt", prompt), checks.integer("k", k, 1)
    row = codec.or_start(encode_prompts(codec, [prompt], allow_special)[0])
    window = row[-network.config.context_length :]
    last = last_logits(network, [window])[0]
    probabilities = ops.softmax(last, threads=network.threads)
    choices = last[: codec.n_choices]
    least = max(len(choices) - k, 0)
    best = np.flatnonzero(choices >= np.partition(choices, least)[least])  # with all that tie
    likeliest = best[np.argsort(-choices[best], kind="stable")[:k]].tolist()
    text_of = codec.tokenizer.token_text
    return [Candidate(id_, text_of(id_), float(probabilities[id_])) for id_ in likeliest]


def classify(
    network: Network, model: Checkpoint, texts: list[str], pad_to: int | None, allow_special: bool
) -> NDArray[np.float32]:
    config = network.config
    if config.n_classes is None:
        raise ValueError("this model has a language head, not a class head, so it cannot classify")
    if config.n_classes == 1:
        raise ValueError(
            "this head has one output, whose probability would always be 1; "
            "read its value with model(ids)[-1]"
        )
    if pad_to is None and config.classify_padded:
        raise ValueError(
            "this class head was trained on texts padded to one length, and answers differently "
            "at any other; pass that length as pad_to= (the training set's max_length)"
        )
    rule = TextRule.stored_in(model.settings)
    if checks.flag("allow_special", allow_special):
        rule = replace(rule, allow_special=True)
    if pad_to is not None:
        pad_to = checks.integer("pad_to", pad_to, 1, config.context_length)
        rule = replace(rule, max_tokens=pad_to)
    note_special(TextCodec(model), texts, rule.allow_special)
    encoder = ClassifierRows(model, rule)
    encoded = [encoder.encode(text) for text in texts]
    rows = [row for row, _ in encoded]
    if pad_to is not None:
        if (eos_id := model.tokenizer.eos_id(config)) is None:
            raise ValueError("pad_to pads with the end-of-text token, but this model has none")
        rows = [np.pad(row, (0, pad_to - len(row)), constant_values=eos_id) for row in rows]
    if rule.max_tokens is None and any(was_cut for _, was_cut in encoded):
        note(f"texts were cut to the {encoder.max_tokens:,} tokens that this model reads")
    return ops.softmax(last_logits(network, rows), threads=network.threads)


def last_logits(network: Network, rows: Sequence[NDArray[np.int32]]) -> NDArray[np.float32]:
    out = np.empty((len(rows), network.engine.n_outputs), np.float32)
    network.engine.logits(*end_to_end(rows), out, last_only=True)
    return out
