"""A look inside the forward pass."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern import _checks, ops
from gptkern._rows import require_fit

if TYPE_CHECKING:
    from gptkern.model import GPT2


@dataclass(frozen=True, eq=False)
class Trace:
    """What one row of ids left in the model.

    Attributes:
        hidden: (n_layers + 1, tokens, emb_dim): the embeddings, then each block's output, without
            the final norm.
        attention: (n_layers, n_heads, tokens, tokens): each query's weight on each key.
        tokens: Each token's text.
    """

    hidden: NDArray[np.float32]
    attention: NDArray[np.float32]
    tokens: list[str]


def inspect(model: GPT2, ids: ArrayLike) -> Trace:
    config = model.config
    row = _checks.token_ids("ids", ids, config.vocab_size)
    if row.ndim != 1 or not row.size:
        raise ValueError(f"ids must be one row of at least one id, not of shape {row.shape}")
    n_tokens = len(row)
    require_fit("ids", n_tokens, config.context_length)
    hidden = np.empty((config.n_layers + 1, n_tokens, config.emb_dim), np.float32)
    attention = np.empty((config.n_layers, config.n_heads, n_tokens, n_tokens), np.float32)
    qkv = np.empty((config.n_layers, n_tokens, 3 * config.emb_dim), np.float32)
    model._engine.trace(row, hidden, qkv)

    # The attention kernel never stores its weights, so they are rebuilt from its queries and keys.
    future = ~np.tri(n_tokens, dtype=bool)
    for layer, scale in enumerate(config.attention_scales):
        queries, keys, _ = qkv[layer].reshape(n_tokens, 3, config.n_heads, -1).transpose(1, 2, 0, 3)
        for head in range(config.n_heads):
            scores = ops.matmul(queries[head] * scale, keys[head].T, threads=model.threads)
            scores[future] = -np.inf
            ops.softmax(scores, out=attention[layer, head], threads=model.threads)
    return Trace(hidden, attention, model._text.labels(row))


def logit_lens(model: GPT2, hidden: ArrayLike) -> NDArray[np.float32]:
    width, n_outputs = model.config.emb_dim, model.config.n_outputs
    states = np.asarray(hidden)
    if not np.can_cast(states.dtype, np.float32, "same_kind"):
        raise TypeError(f"hidden must be an array of numbers, not {_checks.describe(hidden)}")
    if states.shape[-1:] != (width,):
        raise ValueError(f"hidden must have the shape (..., {width}), not {states.shape}")
    out = np.empty((*states.shape[:-1], n_outputs), np.float32)
    rows = np.require(states, np.float32, ["C", "A"]).reshape(-1, width)
    model._engine.project(rows, out.reshape(-1, n_outputs))
    return out
