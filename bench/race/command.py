"""The race. bench/README.md has its method."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import click
import numpy as np

from bench import jobs as inference
from bench import options, peer_models, targets
from bench.agreement import Agreement, agreement
from bench.commands.whole_jobs import against_roof
from bench.harness import Harness, subcommand
from bench.jobs import timed_as
from bench.race import rivals
from bench.race.referee import REFEREE, Referee, allowed_error
from bench.report import progress
from bench.runtimes import PEERS, Runtime, is_peer
from bench.tables import RATIO, Figure, Row
from bench.timing import LEAST_ROUNDS, Samples
from bench.worker import Worker, release_freed_memory
from gptkern import reference

JOBS = [name for name in inference.NAMES if name != "kv-free"]  # which most peers cannot do
PEER_ENTRIES = [f"{name}:{dtype}" for name, peer in PEERS.items() for dtype in peer.dtypes]


@dataclass
class Errors:
    """How far an entry's answers are from exact ones."""

    accuracy: Agreement
    worst_run: float = 0


def _entries(harness: Harness) -> list[str]:
    entries, chosen = [f"gptkern:{dtype}" for dtype in harness.dtypes], harness.peers
    native = harness.probe.limits(harness.threads).peaks
    for name in filter(harness.wants, PEERS):
        peer = PEERS[name]
        if peer.converts and not peer_models.holds(harness.peer_models / name, harness.model):
            harness.report.note(f"{name} is left out: write its models with peer-models.")
            continue
        for dtype in (d for d in peer.dtypes if name in chosen or f"{name}:{d}" in chosen):
            if dtype in peer.native_only and dtype not in native:
                harness.report.note(f"{name}:{dtype} is left out: the processor lacks {dtype}.")
            else:
                entries.append(f"{name}:{dtype}")
    return entries


def _save_oracle(oracle: reference.GPT2, ids: list[int], path: Path) -> None:
    np.save(path, oracle(ids))


def _against_oracle(runtime: Runtime, ids: list[int], path: Path) -> Agreement:
    return agreement(np.load(path, mmap_mode="r"), runtime.logits(ids))


def _leave_out(harness: Harness, entry: str, error: Exception) -> None:
    if not is_peer(entry):
        raise error
    harness.report.note(f"{entry} is left out: it failed with {error!r}.")


def _line_up(harness: Harness, entries: list[str]) -> dict[str, Errors]:
    """Loads every entry, and measures its accuracy."""
    ids, path, field = harness.ids[: inference.LONGEST_ROW], harness.scratch / "oracle.npy", {}
    with Worker(harness.threads, reference.GPT2.from_pretrained, harness.model) as oracle:
        oracle.call(_save_oracle, ids, path)
    for entry in dict.fromkeys([REFEREE, *entries]):
        try:
            field[entry] = Errors(harness.worker(entry).call(_against_oracle, ids, path))
            harness.worker(entry).call(release_freed_memory)
            progress(f"{entry}: KL {field[entry].accuracy.kl:.2g}")
        except Exception as error:
            _leave_out(harness, entry, error)
    if not field[REFEREE].accuracy.kl <= targets.RIVAL_KL["float32"]:
        raise click.ClickException(f"{REFEREE} is too far from the oracle to check the others")
    return {entry: field[entry] for entry in entries if entry in field}


def _run(
    harness: Harness, field: dict[str, Errors], referee: Referee, name: str, entry: str, number: int
) -> float | None:
    """Tokens a second. An entry that fails, or answers wrongly, leaves the field."""
    if entry not in field:
        return None
    job, errors = harness.jobs[name].in_round(number), field[entry]
    try:
        rate, results = harness.worker(entry).call(inference.run, job)
        off = referee.error(job, results)
        if not off <= allowed_error(errors.accuracy.kl):
            raise RuntimeError(f"its answers to {name} are off by {off:.2g} nats a token")
    except Exception as error:
        _leave_out(harness, entry, error)
        del field[entry]
        return None
    errors.worst_run = max(errors.worst_run, off)
    progress(f"{f'Round {number}' if number else 'Warm-up'}: {name}, {entry}: {rate:,.0f}")
    return rate


def _standing(entry: str, errors: Errors, jobs: list[str], found: Samples) -> Row:
    row: Row = dict(zip(("Runtime", "Type"), entry.split(":"), strict=True))
    if "decode" in jobs:  # in which gptkern makes its draft
        row["first decode"] = Figure(found.warm_up["decode", entry])
    return (
        row
        | {job: Figure(found.median((timed_as(job, entry), entry))) for job in jobs}
        | {
            "KL": Figure(errors.accuracy.kl, "{:.2g}"),
            "Same top": Figure(errors.accuracy.same_top, "{:.1%}"),
            "Worst run's error": Figure(errors.worst_run, "{:.2g}"),
        }
    )


def _verdict(
    harness: Harness, job: str, dtype: str, field: dict[str, Errors], found: Samples
) -> Row:
    own, rounds = f"gptkern:{dtype}", {e: found.rounds[timed_as(job, e), e] for e in field}
    rates = {entry: median(rates) for entry, rates in rounds.items()}
    row = against_roof(harness, job, dtype, rates)
    if rival := rivals.rival(dtype, rates, {e: field[e].accuracy.kl for e in field}):
        lead = None
        if targets.applies(job, dtype, harness.probe.limits(harness.threads)):
            roof_rate = harness.roof_rate(harness.jobs[job], dtype)
            lead = rivals.required_lead(job, dtype, rates[rival], roof_rate)
        row["Rival"] = rival.replace(":", " ")
        row["Against it"] = Figure(rates[own] / rates[rival], RATIO, lead)
        row["In the worst round"] = Figure(float(min(np.divide(rounds[own], rounds[rival]))), RATIO)
    return row


def _by_job_and_type(verdicts: list[Row], column: str) -> list[Row]:
    """Without the targets, which would count twice."""
    rows: dict[str, Row] = {}
    for row in verdicts:
        if figure := row.get(column):
            cells = rows.setdefault(row["Job"], {"Job": row["Job"]})
            cells[row["Type"]] = Figure(figure.value, figure.form)
    return list(rows.values())


@subcommand(
    click.argument("peer_models", type=options.FOLDER),
    options.some_of("--peers", [*PEERS, *PEER_ENTRIES], "Peers, or single types", or_none=True),
    options.some_of("--jobs", JOBS, "Jobs"),
    options.dtypes,
    options.rounds(5, LEAST_ROUNDS),
    click.option(
        "--minutes",
        type=click.FloatRange(0),
        default=30,
        help="After the third round, start none that would end later than this.",
    ),
    options.model,
    options.text,
    options.sentences,
)
def race(harness: Harness, jobs: list[str], minutes: float) -> None:
    """Speed and accuracy against other runtimes. PEER_MODELS is what peer-models wrote."""
    deadline, report = time.monotonic() + 60 * minutes, harness.report
    jobs = sorted(jobs, key=JOBS.index)
    del report.settings["peer_models"], report.settings["peers"]  # The tables name the entries.
    field = _line_up(harness, _entries(harness))
    run = partial(_run, harness, field, Referee(harness.worker(REFEREE)))
    heats = inference.heats(jobs, list(field), partial(partial, run))
    found = harness.take_turns(*heats, probe=[harness.threads], deadline=deadline)
    if (rounds := max(map(len, found.rounds.values()))) < harness.rounds:
        report.note(f"Time ran out after {rounds} rounds.")
    for (job, entry), rates in found.rounds.items():
        report.samples.setdefault(entry, {})[job] = rates
    report.table(*harness.probe.table(harness.threads))
    report.table("Tokens a second", [_standing(*pair, jobs, found) for pair in field.items()])
    verdicts = [_verdict(harness, j, dtype, field, found) for j in jobs for dtype in harness.dtypes]
    report.table("Against the roof and the rivals", verdicts)
    report.table("Lead over the rival", _by_job_and_type(verdicts, "Against it"))
    report.table("Share of the roof", _by_job_and_type(verdicts, "Share of roof"))
