"""python -m bench.race: gptkern and other runtimes on the same jobs, with accuracy beside speed."""

import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np

from bench import jobs, options, peer_models, rivals, targets
from bench.agreement import Agreement, agreement
from bench.report import RATIO, Figure, Report, Row, progress
from bench.runtimes import PEERS, Runtime
from bench.sections.whole_jobs import against_roof, limits_table
from bench.session import Session
from bench.worker import Worker
from gptkern import reference

JOBS = tuple(targets.OVER_RIVAL)
FULL_ROUNDS = 2  # The first also warms each runtime up to each job's shapes.

Samples = dict[str, dict[str, list[float]]]  # tokens a second: by job, entry and round


def _entries(session: Session) -> list[str]:
    entries = [f"gptkern:{dtype}" for dtype in session.dtypes]
    native = session.probe.limits(session.threads).peaks
    for name, peer in PEERS.items():
        if not session.wants(name, *peer.modules):
            continue
        if peer.converts and not peer_models.holds(session.peer_models / name, session.model):
            session.report.note(f"{name} is left out: write its models with bench.peer_models.")
            continue
        session.report.setup[name] = version(peer.package)
        for dtype in peer.dtypes:
            if dtype in peer.native_only and dtype not in native:
                session.report.note(f"{name}:{dtype} is left out: the processor lacks {dtype}.")
            else:
                entries.append(f"{name}:{dtype}")
    return entries


def _save_oracle(oracle: reference.GPT2, ids: list[int], path: Path) -> None:
    np.save(path, oracle(ids))


def _against_oracle(runtime: Runtime, ids: list[int], path: Path) -> Agreement:
    return agreement(np.load(path, mmap_mode="r"), runtime.logits(ids))


def _accuracies(session: Session, entries: list[str]) -> dict[str, Agreement]:
    """Loads every entry; a peer that fails here is named and takes no further part."""
    ids, path, found = session.ids[: jobs.LONGEST_ROW], session.scratch / "oracle.npy", {}
    with Worker(session.threads, reference.GPT2.from_pretrained, session.model) as oracle:
        oracle.call(_save_oracle, ids, path)
    for entry in entries:
        try:
            found[entry] = session.worker(entry).call(_against_oracle, ids, path)
            progress(f"{entry}: KL {found[entry].kl:.2g}")
        except Exception as error:
            if not rivals.is_peer(entry):
                raise
            session.report.note(f"{entry} is left out: it failed with {error!r}.")
    return found


def _best(samples: Samples, job: str) -> dict[str, float]:
    return {entry: max(rates) for entry, rates in samples[job].items() if rates}


def _run_rounds(session: Session, kl: dict[str, float], deadline: float) -> Samples:
    samples: Samples = {job: {entry: [] for entry in kl} for job in session.job_names}
    session.report.samples, running = samples, set(kl)
    took: dict[str, float] = {}
    for turn in range(session.rounds):
        for job in session.job_names:
            start = time.monotonic()
            if turn and start + took[job] > deadline:
                session.report.note(f"Time ran out in round {turn + 1}, before {job}.")
                return samples
            field = list(kl) if turn < FULL_ROUNDS else rivals.contenders(_best(samples, job), kl)
            progress(f"Round {turn + 1}, {job}: {len(field)} entries")
            for entry in filter(running.__contains__, field[:: -1 if turn % 2 else 1]):
                try:
                    rate = session.worker(entry).call(jobs.rate, session.jobs[job])
                    samples[job][entry].append(rate)
                except Exception as error:
                    if not rivals.is_peer(entry):
                        raise
                    running.remove(entry)
                    session.report.note(f"{entry} dropped out on {job}, with {error!r}.")
            session.probe.measure(session.threads)
            took[job] = time.monotonic() - start
    return samples


def _standings(best: dict[str, dict[str, float]], accuracies: dict[str, Agreement]) -> list[Row]:
    rows = []
    for entry, found in accuracies.items():
        row: Row = dict(zip(("Runtime", "Type"), entry.split(":"), strict=True))
        row |= {job: Figure(rates[entry]) for job, rates in best.items() if entry in rates}
        row |= {"KL": Figure(found.kl, "{:.2g}"), "Same top": Figure(found.same_top, "{:.1%}")}
        rows.append(row)
    return rows


def _verdict(
    session: Session, job: str, dtype: str, rates: dict[str, float], kl: dict[str, float]
) -> Row:
    row = against_roof(session, job, dtype, rates)
    if rival := rivals.rival(dtype, rates, kl):
        lead = rivals.required_lead(job, rates[rival], session.roof_rate(session.jobs[job], dtype))
        remark = None if lead else "the roof decides"
        if not targets.applies(job, dtype, session.probe.limits(session.threads)):
            lead, remark = None, f"no {dtype} instructions"
        row["Rival"] = rival.replace(":", " ")
        row["Its tokens/s"] = Figure(rates[rival])
        row["Against it"] = Figure(rates[f"gptkern:{dtype}"] / rates[rival], RATIO, lead)
        row["Remark"] = remark
    return row


@click.command()
@click.argument("peer_models", type=click.Path(file_okay=False, path_type=Path))
@options.some_of("--peers", list(PEERS), "Other runtimes")
@options.some_of("--jobs", JOBS, "Jobs")
@options.dtypes
@options.rounds
@click.option(
    "--minutes",
    type=click.FloatRange(0),
    default=11.5,
    show_default=True,
    help="After the first round, start no job that would end later than this.",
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
    session = Session(report, dtypes, jobs, peers, peer_models=peer_models, **choices)
    with options.one_line_errors(), session:
        accuracies = _accuracies(session, _entries(session))
        kl = {entry: found.kl for entry, found in accuracies.items()}
        samples = _run_rounds(session, kl, deadline)
        best = {job: _best(samples, job) for job in jobs}
        limits_table(session)
        report.table("Tokens a second", _standings(best, accuracies))
        verdicts = [
            _verdict(session, job, dtype, best[job], kl) for job in jobs for dtype in dtypes
        ]
        report.table("Against the roof and the rivals", verdicts)
    if versions := [f"{name} {report.setup[name]}" for name in PEERS if name in report.setup]:
        report.note(f"Versions: {', '.join(versions)}.")
    report.finish()
    if plot:
        from bench.race_plot import draw

        draw(report.as_json(), plot)


if __name__ == "__main__":
    main(prog_name="python -m bench.race")
