"""The machine's limits, and whole jobs against them and against transformers."""

from statistics import median

from bench import targets
from bench.jobs import timed_as
from bench.report import RATIO, SHARE, Figure, Row
from bench.runtimes import PEERS
from bench.session import Session

BASELINE = "transformers:float32"


def limits_table(session: Session) -> None:
    probed, limits = session.probe.uncapped(session.threads), session.probe.limits(session.threads)
    row: Row = {"Memory, GB/s": Figure(limits.bandwidth / 1e9, "{:.1f}")}
    # Neighbours on a shared host move the bandwidth, and with it decoding's share of the best.
    row["Its median"] = Figure(median(session.probe.bandwidths[session.threads]) / 1e9, "{:.1f}")
    row |= {f"{dtype}, GOP/s": Figure(peak / 1e9) for dtype, peak in limits.peaks.items()}
    if probed != limits:
        row["float32 before the cap"] = Figure(probed.peaks["float32"] / 1e9)
    session.report.table("The machine's limits", [row])


def roof(session: Session) -> None:
    for _ in range(session.rounds):
        session.probe.measure(session.threads)
    limits_table(session)


def against_roof(session: Session, name: str, dtype: str, rates: dict[str, float]) -> Row:
    """The start of a job's row, from every entry's tokens a second on that job."""
    limits = session.probe.limits(session.threads)
    rate, roof_rate = rates[f"gptkern:{dtype}"], session.roof_rate(session.jobs[name], dtype)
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


def jobs(session: Session) -> None:
    entries = [f"gptkern:{dtype}" for dtype in session.dtypes]
    if session.wants("transformers", *PEERS["transformers"].modules):
        entries.append(BASELINE)
    runs = {
        (timed_as(name, entry), entry): (session.worker(entry), session.jobs[name])
        for name in session.job_names
        for entry in entries
    }
    medians = session.median_rates(runs, probe=(session.threads,))
    rows = []
    for name in session.job_names:
        rates = {entry: medians[timed_as(name, entry), entry] for entry in entries}
        for dtype in session.dtypes:
            row = against_roof(session, name, dtype, rates)
            if BASELINE in rates:
                ratio = rates[f"gptkern:{dtype}"] / rates[BASELINE]
                target = targets.OVER_TRANSFORMERS.get(name) if dtype == "float32" else None
                row["transformers, float32"] = Figure(rates[BASELINE])
                row["Against it"] = Figure(ratio, RATIO, target)
            rows.append(row)
    limits_table(session)
    session.report.table("Whole jobs", rows)
