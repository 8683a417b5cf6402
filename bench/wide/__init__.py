"""Every public feature beside its fastest peer. A module of `areas` declares its rows."""

from bench.wide.case import TINY, Case
from bench.wide.features import AT_THE_ROOF, MEGABYTES, OWN_SECONDS, SAME_LIBRARY, Call, rows

__all__ = [
    "AT_THE_ROOF",
    "MEGABYTES",
    "OWN_SECONDS",
    "SAME_LIBRARY",
    "TINY",
    "Call",
    "Case",
    "rows",
]
