"""What a second thread gains, and what is lost when threads outnumber cores."""

import os
from statistics import median

from bench import jobs, runtimes, targets
from bench.report import RATIO, SHARE, Figure, Row
from bench.session import Session
from bench.worker import Worker

SCALING_JOBS = ("decode", "prompt", "score")
CROWDING = 4


def second_thread(session: Session) -> None:
    names = [name for name in session.job_names if name in SCALING_JOBS] or session.job_names
    rows: list[Row] = []
    for dtype in session.dtypes:
        workers = {threads: session.worker(f"gptkern:{dtype}", threads) for threads in (1, 2)}
        runs = {(name, n): (workers[n], session.jobs[name]) for name in names for n in workers}
        rates = session.median_rates(runs, probe=(1, 2))
        for name in names:
            one, two = (
                session.probe.uncapped(threads).seconds(session.jobs[name].steps, dtype)
                for threads in workers
            )
            gain = rates[name, 2] / rates[name, 1]
            rows.append(
                {
                    "Job": name,
                    "Type": dtype,
                    "Tokens/s on one": Figure(rates[name, 1]),
                    "On two": Figure(rates[name, 2]),
                    "Gain": Figure(gain, RATIO),
                    "The probe's gain": Figure(one / two, RATIO),
                    "Share of it": Figure(gain * two / one, SHARE, targets.SECOND_THREAD_GAIN),
                }
            )
    session.report.table("A second thread", rows)


def _load_on(cores: list[int], entry: str, model: str, threads: int) -> runtimes.Runtime:
    os.sched_setaffinity(0, cores)
    return runtimes.load(entry, model, None, threads)


def contention(session: Session) -> None:
    """Decodes, since a step then has the least work between its barriers."""
    if not hasattr(os, "sched_setaffinity"):
        session.report.note("Contention is left out: this system cannot pin a process to cores.")
        return
    cores = sorted(os.sched_getaffinity(0))[: session.threads]
    job = jobs.generating(session.config, [session.ids[:16]], 48)
    n = len(cores)

    def rate(dtype: str, on: list[int], threads: int, processes: int = 1) -> float:
        arguments = threads, _load_on, on, f"gptkern:{dtype}", session.model, threads
        workers = [Worker(*arguments) for _ in range(processes)]
        slowest = []
        for _ in range(1 + session.rounds):  # the first warms up
            running = [worker.start(jobs.rate, job) for worker in workers]
            slowest.append(min(run.result() for run in running))
        for worker in workers:
            worker.close()
        return median(slowest[1:])

    rows: list[Row] = []
    for dtype in session.dtypes:
        alone, one_core = rate(dtype, cores, n), rate(dtype, cores[:1], 1)
        situations = {
            f"{n} threads pinned to one core": (rate(dtype, cores[:1], n), one_core),
            f"{CROWDING * n} threads on {n} cores": (rate(dtype, cores, CROWDING * n), alone),
            "the slower of two processes": (rate(dtype, cores, n, processes=2), alone / 2),
        }
        rows += [
            {
                "Situation": situation,
                "Type": dtype,
                "Tokens/s": Figure(got),
                "Fair share": Figure(fair),
                "Share of it": Figure(got / fair, SHARE, targets.FAIR_SHARE),
            }
            for situation, (got, fair) in situations.items()
        ]
    session.report.table("Decoding on contended cores", rows)
