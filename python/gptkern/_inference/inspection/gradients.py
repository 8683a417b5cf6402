"""How a weighted sum of the logits changes with each activation."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gptkern._base import arrays, checks
from gptkern._base.memory import require_memory
from gptkern._checkpoints.tensors import require_finite
from gptkern._inference.hooks import FINAL_NORM, KINDS, HookTable, Site, sites_matching
from gptkern._inference.inspection.activations import Recording, one_or_several_rows
from gptkern._inference.network import Network
from gptkern.config import Config


def gradients(
    network: Network, ids: Any, sites: str | Iterable[str], d_logits: Any
) -> dict[str, Any]:
    if network.device != "cpu":
        raise ValueError("gradients run only on the CPU; load the model with device='cpu'")
    if network.dtype != "float32":
        raise ValueError(
            f"gradients need exact weights, and this model's were rounded to {network.dtype}; "
            "load it with dtype='float32'"
        )
    config = network.config
    rows, several = one_or_several_rows(network, ids)
    wanted = sites_matching(sites, config)
    if several and not isinstance(d_logits, Mapping):
        given = checks.items("d_logits", d_logits, "{id: number}, or a list with one for each row")
        if len(given) != len(rows):
            raise ValueError(f"ids has {len(rows)} rows, but d_logits has {len(given)}")
        named = [(f"d_logits[{index}]", one) for index, one in enumerate(given)]
    else:
        named = [("d_logits", d_logits)] * len(rows)
    ends = [_last_rows(*pair, len(row), network) for pair, row in zip(named, rows, strict=True)]
    kept = _tape_bytes(config, wanted, max(map(len, rows)))
    require_memory(config.num_bytes("float32") + kept, "the weights and activations", "float32")

    recording = Recording(wanted)
    readers = HookTable(config, recording.readers.items())
    for index, (row, end) in enumerate(zip(rows, ends, strict=True)):
        view = network.with_hooks((), [index]) if network.tells_rows else network
        if changed := view.engine.gradients(row, end, readers, readers.watched):
            _refuse_earlier(wanted, Site(changed[1], KINDS[changed[0]]), config)
    return recording.by_name(several)


def _last_rows(name: str, d_logits: Any, n_tokens: int, network: Network) -> NDArray[np.float32]:
    """From the first row that is not all zeros, since the head is the largest product."""
    n_outputs = network.engine.n_outputs
    if isinstance(d_logits, Mapping):
        rows = np.zeros((1, n_outputs), np.float32)
        for id_, weight in d_logits.items():
            column = checks.integer(f"an id in {name}", id_, 0, n_outputs - 1)
            rows[0, column] = checks.number(f"{name}[{column}]", weight)
        return rows
    with np.errstate(over="ignore"):
        rows = arrays.floats(name, d_logits)
    if rows.shape != (n_tokens, n_outputs):
        raise ValueError(
            f"{name} has the shape {rows.shape}; it should have that of the logits, "
            f"{(n_tokens, n_outputs)}, or be {{id: number}} for the last position"
        )
    rows = rows[next((index for index, row in enumerate(rows) if row.any()), -1) :]
    require_finite(name, rows)
    return rows


def _tape_bytes(config: Config, sites: Sequence[Site], n_tokens: int) -> int:
    first = min((site.layer for site in sites if site != FINAL_NORM), default=config.n_layers)
    return 4 * n_tokens * (config.n_layers - first) * (6 * config.emb_dim + config.feed_forward_dim)


def _refuse_earlier(sites: Sequence[Site], changed: Site, config: Config) -> None:
    def moment(site: Site) -> tuple[int, int]:
        kind = "q" if site.kind in ("k", "v") else site.kind  # none of the three feeds another
        return config.n_layers if site == FINAL_NORM else site.layer, KINDS.index(kind)

    if earlier := [site for site in sites if moment(site) < moment(changed)]:
        raise ValueError(
            f"the hook at {changed} changed its value, and a hook cannot be differentiated, so "
            f"there is no gradient at {earlier[0]}; ask only for that site and later ones"
        )
