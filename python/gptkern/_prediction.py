"""Logits, and what is read from those of the last position: next tokens and classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern import _checks, ops
from gptkern._loaded import LoadedModel
from gptkern._rows import end_to_end


@dataclass(frozen=True)
class Candidate:
    """A token that may come next."""

    id: int
    token: str
    probability: float


def logits(model: LoadedModel, ids: ArrayLike) -> NDArray[np.float32]:
    batch = _checks.token_ids("ids", ids, model.config.vocab_size)
    if batch.ndim not in (1, 2):
        raise ValueError(f"ids must have the shape (tokens,) or (batch, tokens), not {batch.shape}")
    n_tokens, n_outputs = batch.shape[-1], model._engine.n_outputs
    _checks.require_fit("ids", n_tokens, model.config.context_length)
    out = np.empty((*batch.shape, n_outputs), np.float32)
    if batch.size:
        lengths = np.full(batch.size // n_tokens, n_tokens, np.int64)
        model._engine.logits(batch.ravel(), lengths, out.reshape(-1, n_outputs), last_only=False)
    return out


def next_tokens(model: LoadedModel, prompt: str, k: int) -> list[Candidate]:
    model._require_language_head("predict tokens")
    prompt, k = _checks.text("prompt", prompt), _checks.integer("k", k, 1)
    window = model._text.or_start(model._text.encode(prompt))[-model.config.context_length :]
    last = _last_logits(model, [window])[0]
    probabilities = ops.softmax(last, threads=model.threads)
    likeliest = np.argsort(-last[: model._text.n_choices], kind="stable")[:k].tolist()
    text_of = model.tokenizer.token_text
    return [Candidate(id_, text_of(id_), float(probabilities[id_])) for id_ in likeliest]


def classify(model: LoadedModel, texts: list[str], pad_to: int | None) -> NDArray[np.float32]:
    config = model.config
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
    rows = [model._text.encode(text) for text in texts]
    if pad_to is not None:
        length = _checks.integer("pad_to", pad_to, 1, config.context_length)
        rows = [_cut_or_pad(row, length, model._text.eos_id) for row in rows]
    for index, row in enumerate(rows):
        _checks.require_fit(f"texts[{index}]", len(row), config.context_length)
    last = _last_logits(model, [model._text.or_start(row) for row in rows])
    return ops.softmax(last, threads=model.threads)


def _cut_or_pad(row: NDArray[np.int32], length: int, eos_id: int | None) -> NDArray[np.int32]:
    if eos_id is None:
        raise ValueError("pad_to pads with the end-of-text token, but this model has none")
    return np.pad(row[:length], (0, max(length - len(row), 0)), constant_values=eos_id)


def _last_logits(model: LoadedModel, rows: Sequence[NDArray[np.int32]]) -> NDArray[np.float32]:
    out = np.empty((len(rows), model._engine.n_outputs), np.float32)
    model._engine.logits(*end_to_end(rows), out, last_only=True)
    return out
