"""Reads activations out of a forward pass, and puts hooks into one."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import checks
from gptkern._base.arrays import Floats
from gptkern._inference.hooks import FINAL_NORM, Hook, Reader, Site, sites_matching
from gptkern._inference.network import Network
from gptkern._inference.rows import end_to_end


def one_row(network: Network, ids: ArrayLike, name: str = "ids") -> NDArray[np.int32]:
    row = checks.token_ids(name, ids, network.config.vocab_size)
    if row.ndim != 1 or not row.size:
        raise ValueError(f"{name} must be one row of at least one id, not of shape {row.shape}")
    checks.require_fit(name, len(row), network.config.context_length)
    return row


class Recording:
    """Readers that keep what they are shown at each of these sites."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self._seen: dict[Site, list[Floats]] = {site: [] for site in sites}
        self.readers = {site: Reader(partial(_keep, seen)) for site, seen in self._seen.items()}

    def by_name(self, several: bool) -> dict[str, Any]:
        """An array for each site, or for several rows a list of them."""
        return {str(site): seen if several else seen[0] for site, seen in self._seen.items()}


def _keep(seen: list[Floats], x: Floats, _: int) -> None:
    seen.append(x)


def watch(network: Network, rows: Sequence[NDArray[np.int32]], hooks: dict[Site, Reader]) -> None:
    """Runs the rows, in order, as far as the deepest of these hooks and the network's own."""
    n_layers = network.config.n_layers
    watched = network.with_hooks(hooks.items())
    placed = watched.hook_table.hooks if watched.hook_table else ()
    depths = [n_layers if site == FINAL_NORM else site.layer + 1 for site, _ in placed]
    watched.engine.run(*end_to_end(rows), max(depths, default=1))


def one_or_several_rows(network: Network, ids: Any) -> tuple[list[NDArray[np.int32]], bool]:
    """The rows, and whether they came as a list."""
    items = checks.items("ids", ids, "token ids") if _is_list(ids) else []
    if items and _is_list(items[0]):
        return [one_row(network, row, f"ids[{index}]") for index, row in enumerate(items)], True
    return [one_row(network, items or ids)], False


def activations(network: Network, ids: Any, sites: str | Iterable[str]) -> dict[str, Any]:
    rows, several = one_or_several_rows(network, ids)
    recording = Recording(sites_matching(sites, network.config))
    watch(network, rows, recording.readers)
    return recording.by_name(several)


def _is_list(value: object) -> bool:
    return not isinstance(value, str | bytes) and np.iterable(value)


def with_hooks(network: Network, hooks: Mapping[str, Hook]) -> Network:
    if not isinstance(hooks, Mapping):
        raise TypeError(f"hooks must be {{site: function}}, not {checks.describe(hooks)}")
    placed = [
        (site, hook)
        for name, hook in hooks.items()
        for site in sites_matching(checks.text("a site", name), network.config)
    ]
    for site, hook in placed:
        if not callable(hook):
            raise TypeError(
                f"the hook at {site} must be a function(x, positions), not {checks.describe(hook)}"
            )
    return network.with_hooks(placed)
