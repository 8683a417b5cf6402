"""What more cores would gain, simulated from tasks that are measured on this machine."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from statistics import mean, median

from bench import jobs, replay, runtimes, targets
from bench.jobs import Job
from bench.probe import Probe
from bench.replay import Replay
from bench.report import RATIO, SHARE, Figure, Row
from bench.session import Session
from bench.timing import seconds_of
from bench.worker import Worker

MANY = (8, 16, 64)
STEPS = 64
# Two harsher machines, with 16 threads: a desktop's memory, and cores that lie further apart.
DESKTOP_BANDWIDTH, DEARER_ROUNDS = 80e9, 4

Models = dict[int, runtimes.Runtime]  # by their number of threads


def _load(dtype: str, model: str) -> Models:
    return {n: runtimes.load(f"gptkern:{dtype}", model, None, n) for n in (1, 2, *MANY)}


def _warm_up(models: Models, job: Job) -> None:
    for model in models.values():
        jobs.run(model, job)


def _round_cost(models: Models, job: Job) -> float:
    return replay.round_cost(replay.record(partial(jobs.run, models[2], job), alone=False))


def _real_seconds(models: Models, job: Job, threads: int) -> float:
    return seconds_of(partial(jobs.run, models[threads], job))


def _replay(models: Models, job: Job, threads: int, cost: float, bandwidth: float) -> Replay:
    rounds = replay.record(partial(jobs.run, models[threads], job), alone=True)
    return Replay(rounds, threads, cost, bandwidth)


def _bandwidth(probe: Probe, threads: int) -> float:
    probe.measure(threads)
    return probe.bandwidths[threads][-1]


def _measure(session: Session, worker: Worker, job: Job, least_gain: float) -> Row:
    """The machine drifts, so each time with a target is taken next to what it is compared with."""
    worker.call(_warm_up, job)
    cost, ratios, gains = worker.call(_round_cost, job), [], defaultdict(list)
    for _ in range(session.rounds):
        thread_bandwidth, before = (_bandwidth(session.probe, threads) for threads in (1, 2))
        real = {2: worker.call(_real_seconds, job, 2)}
        bandwidth = mean((before, _bandwidth(session.probe, 2)))
        on = {2: worker.call(_replay, job, 2, cost, thread_bandwidth)}
        real[1] = worker.call(_real_seconds, job, 1)
        on |= {n: worker.call(_replay, job, n, cost, thread_bandwidth) for n in (16, 8, 64)}

        ratios.append(on[2].seconds(bandwidth) / real[2])
        replayed = {
            **{f"Gain on {threads}": on[threads].seconds() for threads in MANY},
            f"On 16, at {DESKTOP_BANDWIDTH / 1e9:.0f} GB/s": on[16].seconds(DESKTOP_BANDWIDTH),
            f"On 16, rounds {DEARER_ROUNDS}x as dear": on[16].seconds(dearer=DEARER_ROUNDS),
        }
        for column, seconds in replayed.items():
            gains[column].append(real[1] / seconds)
    least = {"Gain on 16": least_gain}
    return {
        "A round, µs": Figure(cost * 1e6, "{:.2f}"),
        "Replayed time on 2, over real": Figure(median(ratios), SHARE),
        "Error": Figure(abs(median(ratios) - 1), SHARE, at_most=targets.REPLAY_ERROR),
        **{key: Figure(median(found), RATIO, least.get(key)) for key, found in gains.items()},
    }


def many_cores(session: Session) -> None:
    # A longer prompt would flatter the steps, since it shares out better.
    steps = jobs.generating(session.config, [session.ids[:1]], STEPS)
    steps = replace(steps, environment=session.jobs["undrafted"].environment)
    timed = {"decode": steps, "score": session.jobs["score"]}
    names = [name for name in session.job_names if name in timed] or list(timed)
    rows: list[Row] = []
    for dtype in session.dtypes:
        with Worker(2, _load, dtype, session.model) as worker:
            for name in names:
                figures = _measure(session, worker, timed[name], targets.GAIN_ON_16[name])
                rows.append({"Job": name, "Type": dtype, **figures})
    one, two = (f"{median(session.probe.bandwidths[n]) / 1e9:.0f} GB/s" for n in (1, 2))
    session.report.note(
        f"Gains are simulated, over one real thread. Unless a column says otherwise, each thread "
        f"reads {one}, as one does here. Two together read {two}."
    )
    session.report.table("Many cores, simulated", rows)
