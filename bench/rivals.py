"""Which peer each of gptkern's types is held against, and by how much it should lead."""

from collections.abc import Mapping

from bench import targets

# A peer this close to a rival's speed might be the rival in a luckier round.
CONTENDING = 0.7


def is_peer(entry: str) -> bool:
    return not entry.startswith("gptkern:")


def rival(dtype: str, rates: Mapping[str, float], kl: Mapping[str, float]) -> str | None:
    """The fastest peer on a job among those that are accurate enough for this type."""
    eligible = [e for e in rates if is_peer(e) and kl[e] <= targets.RIVAL_KL[dtype]]
    return max(eligible, key=rates.__getitem__, default=None)


def contenders(rates: Mapping[str, float], kl: Mapping[str, float]) -> list[str]:
    """The entries on which a verdict rests: gptkern, the rivals, and peers close behind one."""
    leaders = {dtype: rival(dtype, rates, kl) for dtype in targets.RIVAL_KL}
    return [
        entry
        for entry, rate in rates.items()
        if not is_peer(entry)
        or any(
            kl[entry] <= most and rate >= CONTENDING * rates[leaders[dtype]]
            for dtype, most in targets.RIVAL_KL.items()
        )
    ]


def required_lead(job: str, rival_rate: float, roof_rate: float) -> float | None:
    """None where that lead lies beyond the roof: the share of the roof then decides."""
    lead = targets.OVER_RIVAL[job]
    return lead if lead * rival_rate <= roof_rate else None
