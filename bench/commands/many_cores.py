"""What more cores would gain, simulated from tasks that are measured on this machine."""

from dataclasses import replace
from functools import partial
from statistics import mean, median

from bench import jobs as inference
from bench import options, runtimes, targets
from bench.commands import replay
from bench.commands.replay import Replay
from bench.harness import USUAL, Harness, subcommand
from bench.jobs import Job
from bench.probe import Probe
from bench.tables import RATIO, SHARE, Figure, Row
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
        inference.run(model, job)


def _round_cost(models: Models, job: Job) -> float:
    return replay.round_cost(replay.record(partial(inference.run, models[2], job), alone=False))


def _real_seconds(models: Models, job: Job, threads: int) -> float:
    return seconds_of(partial(inference.run, models[threads], job))


def _replay(models: Models, job: Job, threads: int, cost: float, bandwidth: float) -> Replay:
    rounds = replay.record(partial(inference.run, models[threads], job), alone=True)
    return Replay(rounds, threads, cost, bandwidth)


def _bandwidth(probe: Probe, threads: int) -> float:
    probe.measure(threads)
    return probe.bandwidths[threads][-1]


def _one_try(harness: Harness, worker: Worker, job: Job, cost: float, _: int) -> dict[str, float]:
    """The machine drifts, so each time with a target is taken next to what it is compared with."""
    thread_bandwidth, before = (_bandwidth(harness.probe, threads) for threads in (1, 2))
    real = {2: worker.call(_real_seconds, job, 2)}
    bandwidth = mean((before, _bandwidth(harness.probe, 2)))
    on = {2: worker.call(_replay, job, 2, cost, thread_bandwidth)}
    real[1] = worker.call(_real_seconds, job, 1)
    on |= {n: worker.call(_replay, job, n, cost, thread_bandwidth) for n in (16, 8, 64)}
    replayed = {
        **{f"Gain on {threads}": on[threads].seconds() for threads in MANY},
        f"On 16, at {DESKTOP_BANDWIDTH / 1e9:.0f} GB/s": on[16].seconds(DESKTOP_BANDWIDTH),
        f"On 16, rounds {DEARER_ROUNDS}x as dear": on[16].seconds(dearer=DEARER_ROUNDS),
    }
    gains = {column: real[1] / seconds for column, seconds in replayed.items()}
    return gains | {"check": on[2].seconds(bandwidth) / real[2]}


def _measure(harness: Harness, worker: Worker, job: Job, least_gain: float) -> Row:
    worker.call(_warm_up, job)
    cost = worker.call(_round_cost, job)
    contestant = partial(_one_try, harness, worker, job, cost)
    tries = harness.take_turns({"try": contestant}, warm_up=False).rounds["try"]
    gains = {column: median(one[column] for one in tries) for column in tries[0]}
    check, least = gains.pop("check"), {"Gain on 16": least_gain}
    return {
        "A pool's round, µs": Figure(cost * 1e6, "{:.2f}"),
        "Replayed time on 2, over real": Figure(check, SHARE),
        "Error": Figure(abs(check - 1), SHARE, at_most=targets.REPLAY_ERROR),
        **{column: Figure(gain, RATIO, least.get(column)) for column, gain in gains.items()},
    }


@subcommand(options.some_of("--jobs", list(targets.GAIN_ON_16), "Jobs"), *USUAL)
def many_cores(harness: Harness, jobs: list[str]) -> None:
    """Decoding and scoring on 8, 16 and 64 threads, simulated."""
    replay.require_recorder()
    # A longer prompt would flatter the steps, since it shares out better.
    steps = inference.generating(harness.config, [harness.ids[:1]], STEPS)
    steps = replace(steps, environment=harness.jobs["undrafted"].environment)
    timed = {"decode": steps, "score": harness.jobs["score"]}
    rows: list[Row] = []
    for dtype in harness.dtypes:
        with Worker(2, _load, dtype, harness.model) as worker:
            for name in jobs:
                figures = _measure(harness, worker, timed[name], targets.GAIN_ON_16[name])
                rows.append({"Job": name, "Type": dtype, **figures})
    one, two = (f"{median(harness.probe.bandwidths[n]) / 1e9:.0f} GB/s" for n in (1, 2))
    harness.report.note(
        f"Gains are simulated, over one real thread. Unless a column says otherwise, each thread "
        f"reads {one}, as one does here. Two together read {two}."
    )
    harness.report.table("Many cores, simulated", rows)
