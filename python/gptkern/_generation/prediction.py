"""Logits, and what is read from those of the last position: next tokens and classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern import ops
from gptkern._base import checks
from gptkern._runtime.network import Network
from gptkern._runtime.rows import end_to_end
from gptkern._text.codec import TextCodec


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
    row = codec.or_start(codec.encode_prompt(prompt, allow_special))
    window = row[-network.config.context_length :]
    last = last_logits(network, [window])[0]
    probabilities = ops.softmax(last, threads=network.threads)
    likeliest = np.argsort(-last[: codec.n_choices], kind="stable")[:k].tolist()
    text_of = codec.tokenizer.token_text
    return [Candidate(id_, text_of(id_), float(probabilities[id_])) for id_ in likeliest]


def classify(
    network: Network, codec: TextCodec, texts: list[str], pad_to: int | None, allow_special: bool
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
    rows = [codec.encode(text, allow_special) for text in texts]
    if pad_to is not None:
        length = checks.integer("pad_to", pad_to, 1, config.context_length)
        rows = [_cut_or_pad(row, length, codec.eos_id) for row in rows]
    for index, row in enumerate(rows):
        checks.require_fit(f"texts[{index}]", len(row), config.context_length)
    last = last_logits(network, [codec.or_start(row) for row in rows])
    return ops.softmax(last, threads=network.threads)


def _cut_or_pad(row: NDArray[np.int32], length: int, eos_id: int | None) -> NDArray[np.int32]:
    if eos_id is None:
        raise ValueError("pad_to pads with the end-of-text token, but this model has none")
    return np.pad(row[:length], (0, max(length - len(row), 0)), constant_values=eos_id)


def last_logits(network: Network, rows: Sequence[NDArray[np.int32]]) -> NDArray[np.float32]:
    out = np.empty((len(rows), network.engine.n_outputs), np.float32)
    network.engine.logits(*end_to_end(rows), out, last_only=True)
    return out
