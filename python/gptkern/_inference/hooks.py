"""The places in a forward pass where a hook can stand, and the engine's calls to them."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import arrays, checks
from gptkern._base.notes import note
from gptkern.config import Config

Hook: TypeAlias = Callable[[NDArray[np.float32], NDArray[np.int64]], ArrayLike | None]

# In the order of the engine's Site.
_KINDS = ("resid_pre", "q", "k", "v", "z", "resid_mid", "mlp_post", "resid_post", "final_norm")
_BY_HEAD = ("q", "k", "v", "z")
_IN_A_BLOCK = re.compile(rf"blocks\.(0|[1-9][0-9]{{0,9}})\.({'|'.join(_KINDS[:-1])})")


class Site(NamedTuple):
    layer: int
    kind: str

    def __str__(self) -> str:
        return self.kind if self == FINAL_NORM else f"blocks.{self.layer}.{self.kind}"


FINAL_NORM = Site(0, "final_norm")


def site_named(name: object, config: Config) -> Site:
    if (name := checks.text("a site", name)) == str(FINAL_NORM):
        return FINAL_NORM
    if (match := _IN_A_BLOCK.fullmatch(name)) and int(match[1]) < config.n_layers:
        return Site(int(match[1]), match[2])
    raise ValueError(
        f"there is no site {name[:80]!r}; a site is 'final_norm' or 'blocks.N.NAME', with N from 0 "
        f"to {config.n_layers - 1} and NAME one of {', '.join(_KINDS[:-1])}"
    )


class HookTable:
    """The engine calls it with a sequence's rows. The hooks of one site run in their order."""

    def __init__(self, config: Config, hooks: Iterable[tuple[Site, Hook]]) -> None:
        self.hooks = tuple(hooks)
        self.watched = np.zeros((config.n_layers, len(_KINDS)), bool)
        self._n_heads = config.n_heads
        self._by_site: dict[Site, list[Hook]] = {}
        for site, hook in self.hooks:
            self._by_site.setdefault(site, []).append(hook)
            self.watched[site.layer, _KINDS.index(site.kind)] = True

    def __call__(
        self, kind: int, layer: int, rows: NDArray[np.float32], first_position: int
    ) -> NDArray[np.float32] | None:
        site = Site(layer, _KINDS[kind])
        given = x = rows.reshape(len(rows), self._n_heads, -1) if site.kind in _BY_HEAD else rows
        for hook in self._by_site[site]:
            x = _apply(hook, site, x, np.arange(first_position, first_position + len(x)))
        return None if x is given else x.reshape(rows.shape)


def _apply(
    hook: Hook, site: Site, x: NDArray[np.float32], positions: NDArray[np.int64]
) -> NDArray[np.float32]:
    shown = x.copy()
    result = hook(shown, positions)
    if result is None:
        if shown.tobytes() != x.tobytes():
            note(f"the hook at {site} changed x but returned None, so nothing changed; return x")
        return x
    replacement = arrays.floats(f"what the hook at {site} returned", result)
    if replacement.shape != x.shape:
        raise ValueError(
            f"the hook at {site} returned the shape {replacement.shape}; it should return None or "
            f"the shape that it was given, {x.shape}"
        )
    if not np.isfinite(replacement).all() and np.isfinite(x).all():
        raise ValueError(
            f"the hook at {site} returned NaN or infinity, which would spoil every result after it"
        )
    return replacement
