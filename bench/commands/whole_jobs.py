"""The machine's limits, and whole jobs against them and against transformers."""

from bench import jobs as inference
from bench import options, targets
from bench.harness import TRANSFORMERS, USUAL, Harness, rate_of, subcommand
from bench.jobs import timed_as
from bench.tables import RATIO, SHARE, Figure, Row

BASELINE = "transformers:float32"


@subcommand(options.rounds())
def roof(harness: Harness) -> None:
    """The memory's bandwidth and each type's peak of multiply-adds."""
    harness.take_turns(probe=[harness.threads], warm_up=False)
    harness.report.table(*harness.probe.table(harness.threads))


def against_roof(harness: Harness, name: str, dtype: str, rates: dict[str, float]) -> Row:
    """The start of a job's row, from every entry's tokens a second on that job."""
    limits = harness.probe.limits(harness.threads)
    rate, roof_rate = rates[f"gptkern:{dtype}"], harness.roof_rate(harness.jobs[name], dtype)
    row: Row = {
        "Job": name,
        "Type": dtype,
        "Tokens/s": Figure(rate),
        "Roof": Figure(roof_rate),
        "Share of roof": Figure(rate / roof_rate, SHARE, targets.roof_share(name, dtype, limits)),
    }
    if exact := rates.get("gptkern:float32"):
        leads = targets.int16_leads()
        if name in ("score", "sentences") and dtype not in limits.peaks:
            most = targets.WIDENED_TIME[dtype]
            row["Time over float32's"] = Figure(exact / rate, RATIO, at_most=most)
        elif dtype == "int16" and name in leads.jobs:
            row["Against float32"] = Figure(rate / exact, RATIO, leads.over_float32)
    return row


@subcommand(
    options.some_of("--jobs", inference.NAMES, "Jobs"), TRANSFORMERS, *USUAL, options.sentences
)
def whole_jobs(harness: Harness, jobs: list[str]) -> None:
    """Whole jobs against their roofs, and against transformers in float32."""
    entries = [f"gptkern:{dtype}" for dtype in harness.dtypes]
    entries += [BASELINE] if harness.wants("transformers") else []
    heats = inference.heats(jobs, entries, lambda j, e: rate_of(harness.worker(e), harness.jobs[j]))
    found, rows = harness.take_turns(*heats, probe=[harness.threads]), []
    for name in jobs:
        keys = {entry: (timed_as(name, entry), entry) for entry in entries}
        rates = {entry: found.median(key) for entry, key in keys.items()}
        for dtype in harness.dtypes:
            row = against_roof(harness, name, dtype, rates)
            if BASELINE in rates:
                ratio = found.ratio(keys[f"gptkern:{dtype}"], keys[BASELINE])
                target = targets.OVER_TRANSFORMERS.get(name) if dtype == "float32" else None
                row["transformers, float32"] = Figure(rates[BASELINE])
                row["Against it"] = Figure(ratio, RATIO, target)
            rows.append(row)
    harness.report.table(*harness.probe.table(harness.threads))
    harness.report.table("Whole jobs", rows)
