"""python -m bench.race: gptkern and other runtimes on the same jobs, with accuracy beside speed."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import click
import numpy as np

from bench import jobs, options, peer_models, rivals, targets
from bench.agreement import Agreement, agreement
from bench.referee import REFEREE, Referee, allowed_error
from bench.report import RATIO, Figure, Report, Row, progress
from bench.runtimes import PEERS, Runtime, is_peer
from bench.sections.whole_jobs import against_roof, limits_table
from bench.session import Session
from bench.worker import Worker, release_freed_memory
from gptkern import reference

JOBS = [name for name in jobs.NAMES if name != "kv-free"]  # which most peers cannot do
PEER_ENTRIES = [f"{name}:{dtype}" for name, peer in PEERS.items() for dtype in peer.dtypes]
LEAST_ROUNDS = 3


@dataclass
class Runner:
    accuracy: Agreement
    # Tokens a second on each job: in the warm-up, and then in each round.
    rates: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    worst_error: float = 0


def _entries(session: Session, chosen: list[str]) -> list[str]:
    entries = [f"gptkern:{dtype}" for dtype in session.dtypes]
    native = session.probe.limits(session.threads).peaks
    for name, peer in PEERS.items():
        if not session.wants(name, *peer.modules):
            continue
        if peer.converts and not peer_models.holds(session.peer_models / name, session.model):
            session.report.note(f"{name} is left out: write its models with bench.peer_models.")
            continue
        session.report.setup[name] = version(peer.package)
        for dtype in (d for d in peer.dtypes if name in chosen or f"{name}:{d}" in chosen):
            if dtype in peer.native_only and dtype not in native:
                session.report.note(f"{name}:{dtype} is left out: the processor lacks {dtype}.")
            else:
                entries.append(f"{name}:{dtype}")
    return entries


def _save_oracle(oracle: reference.GPT2, ids: list[int], path: Path) -> None:
    np.save(path, oracle(ids))


def _against_oracle(runtime: Runtime, ids: list[int], path: Path) -> Agreement:
    return agreement(np.load(path, mmap_mode="r"), runtime.logits(ids))


def _leave_out(session: Session, entry: str, error: Exception) -> None:
    if not is_peer(entry):
        raise error
    session.report.note(f"{entry} is left out: it failed with {error!r}.")


def _line_up(session: Session, entries: list[str]) -> dict[str, Runner]:
    """Loads every entry, and measures its accuracy."""
    ids, path, runners = session.ids[: jobs.LONGEST_ROW], session.scratch / "oracle.npy", {}
    with Worker(session.threads, reference.GPT2.from_pretrained, session.model) as oracle:
        oracle.call(_save_oracle, ids, path)
    for entry in dict.fromkeys([REFEREE, *entries]):
        try:
            runners[entry] = Runner(session.worker(entry).call(_against_oracle, ids, path))
            session.worker(entry).call(release_freed_memory)
            progress(f"{entry}: KL {runners[entry].accuracy.kl:.2g}")
        except Exception as error:
            _leave_out(session, entry, error)
    if not runners[REFEREE].accuracy.kl <= targets.RIVAL_KL["float32"]:
        raise click.ClickException(f"{REFEREE} is too far from the oracle to check the others")
    return {entry: runners[entry] for entry in entries if entry in runners}


def _run_round(session: Session, runners: dict[str, Runner], referee: Referee, turn: int) -> None:
    for name in session.job_names:
        progress(f"{f'Round {turn}' if turn else 'Warm-up'}: {name}")
        job = session.jobs[name].in_round(turn)
        for entry, runner in list(runners.items())[:: -1 if turn % 2 else 1]:
            if (same := jobs.timed_as(name, entry)) != name and same in runner.rates:
                runner.rates[name] = runner.rates[same]
                continue
            try:
                rate, results = session.worker(entry).call(jobs.run, job)
                off = referee.error(job, results)
                if not off <= allowed_error(runner.accuracy.kl):
                    raise RuntimeError(f"its answers to {name} are off by {off:.2g} nats a token")
            except Exception as error:
                _leave_out(session, entry, error)
                del runners[entry]
            else:
                runner.rates[name].append(rate)
                runner.worst_error = max(runner.worst_error, off)
    session.probe.measure(session.threads)


def _run_rounds(session: Session, runners: dict[str, Runner], deadline: float) -> None:
    referee, took = Referee(session.worker(REFEREE)), 0.0
    for turn in range(1 + session.rounds):
        start = time.monotonic()
        if turn > LEAST_ROUNDS and start + took > deadline:
            session.report.note(f"Time ran out after {turn - 1} rounds.")
            return
        _run_round(session, runners, referee, turn)
        took = time.monotonic() - start
        session.report.add_samples({entry: runner.rates for entry, runner in runners.items()})


def _standing(entry: str, runner: Runner) -> Row:
    row: Row = dict(zip(("Runtime", "Type"), entry.split(":"), strict=True))
    if "decode" in runner.rates:
        row["first decode"] = Figure(runner.rates["decode"][0])  # in which gptkern makes its draft
    return (
        row
        | {job: Figure(median(rates[1:])) for job, rates in runner.rates.items()}
        | {
            "KL": Figure(runner.accuracy.kl, "{:.2g}"),
            "Same top": Figure(runner.accuracy.same_top, "{:.1%}"),
            "Worst run's error": Figure(runner.worst_error, "{:.2g}"),
        }
    )


def _verdict(session: Session, job: str, dtype: str, runners: dict[str, Runner]) -> Row:
    own, rounds = f"gptkern:{dtype}", {e: runner.rates[job][1:] for e, runner in runners.items()}
    rates = {entry: median(found) for entry, found in rounds.items()}
    row = against_roof(session, job, dtype, rates)
    if rival := rivals.rival(dtype, rates, {e: r.accuracy.kl for e, r in runners.items()}):
        lead = None
        if targets.applies(job, dtype, session.probe.limits(session.threads)):
            roof_rate = session.roof_rate(session.jobs[job], dtype)
            lead = rivals.required_lead(job, dtype, rates[rival], roof_rate)
        row["Rival"] = rival.replace(":", " ")
        row["Against it"] = Figure(rates[own] / rates[rival], RATIO, lead)
        row["In the worst round"] = Figure(float(min(np.divide(rounds[own], rounds[rival]))), RATIO)
    return row


@click.command()
@click.argument("peer_models", type=click.Path(file_okay=False, path_type=Path))
@options.some_of("--peers", [*PEERS, *PEER_ENTRIES], "Other runtimes, or single types of them")
@options.some_of("--jobs", JOBS, "Jobs")
@options.dtypes
@click.option(
    "--rounds",
    type=click.IntRange(LEAST_ROUNDS),
    default=5,
    show_default=True,
    help="After a warm-up. The median counts.",
)
@click.option(
    "--minutes",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    help="After the third round, start none that would end later than this.",
)
@options.threads
@options.model
@options.text
@options.sentences
@options.json_path
@click.option("--plot", type=options.NEW_FILE, help="Draw speed against KL (.svg, .png or .pdf).")
def main(
    peer_models: Path,
    peers: list[str],
    jobs: list[str],
    dtypes: list[str],
    minutes: float,
    json_path: Path | None,
    plot: Path | None,
    **choices: object,
) -> None:
    """Race the installed runtimes. PEER_MODELS is the folder that bench.peer_models wrote."""
    deadline = time.monotonic() + 60 * minutes
    if not jobs:
        raise click.BadParameter("name at least one job", param_hint="--jobs")
    if plot and not find_spec("matplotlib"):
        raise click.ClickException("--plot needs matplotlib")
    report = Report(json_path, options.setup(**choices))
    jobs, names = sorted(jobs, key=JOBS.index), [peer.split(":")[0] for peer in peers]
    session = Session(report, dtypes, jobs, names, peer_models=peer_models, **choices)
    with options.one_line_errors(), session:
        runners = _line_up(session, _entries(session, peers))
        _run_rounds(session, runners, deadline)
        limits_table(session)
        report.table("Tokens a second", [_standing(*pair) for pair in runners.items()])
        verdicts = [_verdict(session, job, dtype, runners) for job in jobs for dtype in dtypes]
        report.table("Against the roof and the rivals", verdicts)
    if versions := [f"{name} {report.setup[name]}" for name in PEERS if name in report.setup]:
        report.note(f"Versions: {', '.join(versions)}.")
    report.finish()
    if plot:
        from bench.race_plot import draw

        draw(report.as_json(), plot)


if __name__ == "__main__":
    main(prog_name="python -m bench.race")
