"""How an area declares its rows."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from bench.wide.case import Case

AREAS = [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("areas"))])]

# The least lead over a peer: as a rule; for float32 at its roof; where gptkern calls that peer.
AHEAD, AT_THE_ROOF, SAME_LIBRARY = 1.2, 1.0, 0.95
# What is measured: a call's time; the seconds that it returns; what it adds to private memory.
SECONDS, OWN_SECONDS, MEGABYTES = "seconds", "own seconds", "megabytes"

Call = Callable[[], Any]
Prepare = Callable[[Case, Any], Call]


@dataclass(frozen=True)
class Feature:
    prepare: Prepare
    title: str
    sizes: Sequence[Any]
    against: Sequence[str] | float
    lead: float
    measure: str
    same: bool
    draws: int
    floor: float
    mean_lead: float | None
    warm_up: bool


def rows(
    title: str,
    *sizes: Any,
    against: str | Sequence[str] | float,
    lead: float | None = None,
    measure: str = SECONDS,
    same: bool = True,
    draws: int = 1,
    floor: float = 0.0,
    mean_lead: float | None = None,
    warm_up: bool = True,
) -> Callable[[Prepare], Feature]:
    """Makes rows of prepare(case, size), which returns the call to measure for `case.side`.

    title: formatted with each size, or with its parts if it is a tuple.
    sizes: the small one first. A function of a NumPy generator is drawn from `draws` times.
    against: peers or baselines, of which the best counts; or a limit, in seconds or MB.
    lead: the least ratio of their figure to ours. At most 1.5 times a baseline's is `1 / 1.5`.
    same: whether a peer's call must return the numbers that ours does.
    floor: a row has no target where the peer takes fewer seconds than this.
    mean_lead: adds a row for the geometric mean of the leads, with this target.
    warm_up: whether each side first makes a call that does not count.
    """
    if lead is None:
        lead = 1.0 if isinstance(against, int | float) else AHEAD
    others = [against] if isinstance(against, str) else against
    rules = others, lead, measure, same, draws, floor, mean_lead, warm_up
    return lambda prepare: Feature(prepare, title, sizes or [None], *rules)


def features_of(area: str) -> dict[str, Feature]:
    members = vars(import_module(f"bench.wide.areas.{area}"))
    return {name: member for name, member in members.items() if isinstance(member, Feature)}
