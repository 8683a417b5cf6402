"""A vector for each text, or for each of its tokens, from the residual stream."""

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._inference.codec import TextCodec
from gptkern._inference.generation.prompts import note_special
from gptkern._inference.hooks import FINAL_NORM, Reader, Site
from gptkern._inference.inspection.activations import watch
from gptkern._inference.network import Network


def embed(
    network: Network,
    codec: TextCodec,
    texts: list[str],
    layer: int | None,
    pool: str | None,
    allow_special: bool,
) -> NDArray[np.float32] | list[NDArray[np.float32]]:
    config = network.config
    site = _site_of(layer, config.n_layers)
    pool = checks.choice("pool", pool, ("mean", "last", None))
    rows = [codec.encode_prompt(text, allow_special) for text in texts]
    first = len(codec.prompt_start)
    note_special(codec, texts, allow_special)
    for index, row in enumerate(rows):
        if len(row) <= first:
            raise ValueError(f"texts[{index}] has no tokens, so it has no embedding")
        checks.require_fit(f"texts[{index}]", len(row), config.context_length)

    vectors = []

    def keep(x: NDArray[np.float32], _: object) -> None:
        x = x[first:]
        if pool == "mean":
            x = x.mean(axis=0, dtype=np.float64).astype(np.float32)
        vectors.append(x[-1].copy() if pool == "last" else x)

    watch(network, rows, {site: Reader(keep)})
    return vectors if pool is None else np.array(vectors, np.float32).reshape(-1, config.emb_dim)


def _site_of(layer: int | None, n_layers: int) -> Site:
    """transformers' hidden_states: the input of each block, and then the final norm's output."""
    index = n_layers if layer is None else checks.integer("layer", layer, -n_layers - 1, n_layers)
    index %= n_layers + 1
    return FINAL_NORM if index == n_layers else Site(index, "resid_pre")
