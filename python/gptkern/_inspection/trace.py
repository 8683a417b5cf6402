"""A look inside the forward pass."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern import ops
from gptkern._base import arrays, checks
from gptkern._checkpoints.shapes import attention_scales
from gptkern._runtime.network import Network
from gptkern._text.codec import TextCodec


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

    def __repr__(self) -> str:
        shapes = f"hidden {self.hidden.shape}, attention {self.attention.shape}"
        return f"<gptkern.Trace of {len(self.tokens):,} tokens: {shapes}>"


def inspect(network: Network, codec: TextCodec, ids: ArrayLike) -> Trace:
    config = network.config
    row = checks.token_ids("ids", ids, config.vocab_size)
    if row.ndim != 1 or not row.size:
        raise ValueError(f"ids must be one row of at least one id, not of shape {row.shape}")
    n_tokens = len(row)
    checks.require_fit("ids", n_tokens, config.context_length)
    hidden = np.empty((config.n_layers + 1, n_tokens, config.emb_dim), np.float32)
    attention = np.empty((config.n_layers, config.n_heads, n_tokens, n_tokens), np.float32)
    qkv = np.empty((config.n_layers, n_tokens, 3 * config.emb_dim), np.float32)
    network.engine.trace(row, hidden, qkv)

    # The attention kernel never stores its weights, so they are rebuilt from its queries and keys.
    future = ~np.tri(n_tokens, dtype=bool)
    for layer, scale in enumerate(attention_scales(config)):
        queries, keys, _ = qkv[layer].reshape(n_tokens, 3, config.n_heads, -1).transpose(1, 2, 0, 3)
        for head in range(config.n_heads):
            scores = ops.matmul(queries[head] * scale, keys[head].T, threads=network.threads)
            scores[future] = -np.inf
            ops.softmax(scores, out=attention[layer, head], threads=network.threads)
    return Trace(hidden, attention, codec.labels(row))


def logit_lens(network: Network, hidden: ArrayLike) -> NDArray[np.float32]:
    width, n_outputs = network.config.emb_dim, network.engine.n_outputs
    states = arrays.floats("hidden", hidden)
    if states.shape[-1:] != (width,):
        raise ValueError(f"hidden must have the shape (..., {width}), not {states.shape}")
    out = np.empty((*states.shape[:-1], n_outputs), np.float32)
    network.engine.project(arrays.rows(states), arrays.rows(out))
    return out
