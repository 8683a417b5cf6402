"""A look inside the forward pass."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern import ops
from gptkern._base import arrays
from gptkern._checkpoints.shapes import attention_scales
from gptkern._inference.codec import TextCodec
from gptkern._inference.hooks import Reader, Site
from gptkern._inference.inspection.activations import one_row, watch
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
    hidden = np.empty((len(stream), n_tokens, config.emb_dim), np.float32)
    attention = np.empty((config.n_layers, config.n_heads, n_tokens, n_tokens), np.float32)
    places = dict(zip(stream, hidden, strict=True))
    if network.device == "cpu":
        places |= {Site(layer, "pattern"): attention[layer].swapaxes(0, 1) for layer in layers}
    else:
        shape = n_tokens, config.n_heads, config.head_dim
        places |= {Site(n, kind): np.empty(shape, np.float32) for n in layers for kind in "qk"}
    watch(network, [row], {site: Reader(partial(_keep, place)) for site, place in places.items()})

    # The GPU never stores attention's weights, so they are rebuilt from its queries and keys.
    for layer, scale in enumerate(attention_scales(config) if network.device != "cpu" else ()):
        queries, keys = (places[Site(layer, kind)].swapaxes(0, 1) for kind in "qk")
        scores = ops.matmul(queries * scale, keys.swapaxes(1, 2), threads=network.threads)
        scores[:, ~np.tri(n_tokens, dtype=bool)] = -np.inf
        ops.softmax(scores, out=attention[layer], threads=network.threads)
    return Trace(hidden, attention, codec.labels(row))


def _keep(place: NDArray[np.float32], x: NDArray[np.float32], _: int) -> None:
    place[...] = x


def logit_lens(network: Network, hidden: ArrayLike) -> NDArray[np.float32]:
    width, n_outputs = network.config.emb_dim, network.engine.n_outputs
    states = arrays.floats("hidden", hidden)
    if states.shape[-1:] != (width,):
        raise ValueError(f"hidden must have the shape (..., {width}), not {states.shape}")
    out = np.empty((*states.shape[:-1], n_outputs), np.float32)
    # To a hook, the last axis but one is that of positions.
    *batch, n_tokens, _ = np.atleast_2d(states).shape
    rows = math.prod(batch), n_tokens
    network.engine.project(states.reshape(*rows, width), out.reshape(*rows, n_outputs))
    return out
