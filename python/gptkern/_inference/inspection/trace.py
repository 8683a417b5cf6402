"""A look inside the forward pass."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern import ops
from gptkern._base import arrays
from gptkern._checkpoints.shapes import attention_scales
from gptkern._inference.codec import TextCodec
from gptkern._inference.hooks import Site
from gptkern._inference.inspection.activations import one_row, record
from gptkern._inference.network import Network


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
    config, row = network.config, one_row(network, ids)
    n_tokens, layers = len(row), range(config.n_layers)
    stream = [Site(0, "resid_pre"), *(Site(layer, "resid_post") for layer in layers)]
    hooks = network.hook_table.hooks if network.hook_table else ()
    edited = {site for site, _ in hooks if site.kind == "pattern"}
    seen = record(
        network,
        [row],
        [*stream, *edited, *(Site(layer, kind) for layer in layers for kind in "qk")],
    )
    hidden = np.stack([seen.pop(site)[0] for site in stream])
    attention = np.empty((config.n_layers, config.n_heads, n_tokens, n_tokens), np.float32)

    # The attention kernel never stores its weights, so they are rebuilt from its queries and keys.
    scores = np.empty_like(attention[0])
    future = np.triu(np.full((n_tokens, n_tokens), -np.inf, np.float32), 1)
    for layer, scale in enumerate(attention_scales(config)):
        queries, keys = (seen[Site(layer, kind)][0].swapaxes(0, 1) for kind in "qk")
        ops.matmul(queries * scale, keys.swapaxes(1, 2), out=scores, threads=network.threads)
        scores += future
        ops.softmax(scores, out=attention[layer], threads=network.threads)
    for site in edited:
        attention[site.layer] = seen[site][0].swapaxes(0, 1)
    return Trace(hidden, attention, codec.labels(row))


def logit_lens(network: Network, hidden: ArrayLike) -> NDArray[np.float32]:
    width, n_outputs = network.config.emb_dim, network.engine.n_outputs
    states = arrays.floats("hidden", hidden)
    if states.shape[-1:] != (width,):
        raise ValueError(f"hidden must have the shape (..., {width}), not {states.shape}")
    out = np.empty((*states.shape[:-1], n_outputs), np.float32)
    # To a hook, the last axis but one is that of positions.
    network.engine.project(*(arrays.heads(np.atleast_2d(array)) for array in (states, out)))
    return out
