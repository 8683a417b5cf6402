"""Which peer each of gptkern's types is held against."""

from collections.abc import Mapping

import gptkern
from bench import targets
from bench.runtimes import is_peer


def rival(dtype: str, rates: Mapping[str, float], kl: Mapping[str, float]) -> str | None:
    """The fastest peer on a job among those that are accurate enough for this type."""
    eligible = [e for e in rates if is_peer(e) and kl[e] <= targets.RIVAL_KL[dtype]]
    return max(eligible, key=rates.__getitem__, default=None)


def required_lead(job: str, dtype: str, rival_rate: float, roof_rate: float) -> float | None:
    """None where that lead lies beyond the roof: the share of the roof then decides."""
    if job not in targets.OVER_RIVAL:
        return None
    if dtype == "int16":
        return targets.int16_leads().over_rival
    lead = targets.OVER_RIVAL[job]
    required = lead if lead * rival_rate <= roof_rate else None
    if dtype == "float32" and gptkern.info()["isa"] in ("avx512_bf16", "avx512_paired"):
        return max(required or 0, targets.FLOAT32_OVER_RIVAL_ON_AMD)
    return required
