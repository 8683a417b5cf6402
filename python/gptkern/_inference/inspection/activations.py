"""Reads activations out of a forward pass, and puts hooks into one."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import checks
from gptkern._inference.hooks import FINAL_NORM, Hook, Site, site_named
from gptkern._inference.network import Network
from gptkern._inference.rows import end_to_end


def one_row(network: Network, ids: ArrayLike) -> NDArray[np.int32]:
    row = checks.token_ids("ids", ids, network.config.vocab_size)
    if row.ndim != 1 or not row.size:
        raise ValueError(f"ids must be one row of at least one id, not of shape {row.shape}")
    checks.require_fit("ids", len(row), network.config.context_length)
    return row


def record(
    network: Network, row: NDArray[np.int32], sites: Sequence[Site]
) -> dict[Site, NDArray[np.float32]]:
    seen = {}

    def keep(site: Site, x: NDArray[np.float32], _: object) -> None:
        seen[site] = x

    watch(network, [row], {site: partial(keep, site) for site in sites})
    return seen


def watch(network: Network, rows: Sequence[NDArray[np.int32]], hooks: dict[Site, Hook]) -> None:
    """Runs the rows, in order, as far as the deepest of these hooks and the network's own."""
    n_layers = network.config.n_layers
    watched = network.with_hooks(hooks.items())
    placed = watched.hook_table.hooks if watched.hook_table else ()
    depths = [n_layers if site == FINAL_NORM else site.layer + 1 for site, _ in placed]
    watched.engine.run(*end_to_end(rows), max(depths, default=1))


def activations(
    network: Network, ids: ArrayLike, sites: str | Iterable[str]
) -> dict[str, NDArray[np.float32]]:
    row = one_row(network, ids)
    wanted = [site_named(name, network.config) for name in checks.texts("sites", sites)]
    seen = record(network, row, wanted)
    return {str(site): seen[site] for site in wanted}


def with_hooks(network: Network, hooks: Mapping[str, Hook]) -> Network:
    if not isinstance(hooks, Mapping):
        raise TypeError(f"hooks must be {{site: function}}, not {checks.describe(hooks)}")
    placed = {site_named(name, network.config): hook for name, hook in hooks.items()}
    for site, hook in placed.items():
        if not callable(hook):
            raise TypeError(
                f"the hook at {site} must be a function(x, positions), not {checks.describe(hook)}"
            )
    return network.with_hooks(placed.items())
