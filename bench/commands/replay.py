"""Replays a job's recorded tasks on more threads than the machine has.

A job is a series of rounds, each a set of tasks for the threads, with serial gaps between them.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import click
import numpy as np

from gptkern import _engine


class PoolRound(NamedTuple):
    gap: float  # seconds of serial work before it
    seconds: float
    bytes: int  # of weights, keys and values
    task_seconds: list[float]
    task_threads: list[int]


def require_recorder() -> None:
    if not hasattr(_engine, "record_rounds"):
        raise click.ClickException(
            "this needs an engine that records its tasks: "
            "pip install . -Ccmake.define.GPTKERN_RECORD_ROUNDS=ON"
        )


def record(call: Callable[[], object], *, alone: bool) -> list[PoolRound]:
    """With `alone`, one thread runs every task, cut as it would be for all the model's threads."""
    return [PoolRound(*fields) for fields in _engine.record_rounds(call, alone)]


def round_cost(rounds: Sequence[PoolRound]) -> float:
    """What a real round takes beyond its busiest thread's tasks: inviting, waiting and stealing."""
    costs = [
        one.seconds - np.bincount(one.task_threads, one.task_seconds).max()
        for one in rounds
        if len(one.task_seconds) > 1
    ]
    return float(median(costs))


def schedule(task_seconds: Sequence[float], threads: int) -> float:
    """When the last task ends, if they are shared out and stolen as in csrc/cpu/thread_pool.cpp."""
    tasks = len(task_seconds)
    threads = min(threads, tasks)
    if threads <= 1:
        return sum(task_seconds)
    edges = [tasks * thread // threads for thread in range(threads + 1)]
    shares = [deque(task_seconds[begin:end]) for begin, end in pairwise(edges)]
    reach = min(threads, 2 * tasks // threads)
    free = [(0.0, thread, 0) for thread in range(threads)]  # when, who, and at which share
    while free:
        now, thread, offset = heapq.heappop(free)
        share = shares[(thread + offset) % threads]
        if share:
            task = share.pop() if offset else share.popleft()
            heapq.heappush(free, (now + task, thread, offset))
        elif offset + 1 < (reach if thread else threads):
            heapq.heappush(free, (now, thread, offset + 1))
    return now


class Replay:
    """A job that was recorded alone, on the number of threads that it was cut for.

    Each round that threads share has a `cost`. The recorded tasks read at `thread_bandwidth`.
    """

    def __init__(
        self, rounds: Sequence[PoolRound], threads: int, cost: float, thread_bandwidth: float
    ) -> None:
        self._cost = cost
        self._work = sum(one.gap + schedule(one.task_seconds, threads) for one in rounds)
        self._shared = [
            (one.bytes, min(threads, len(one.task_seconds)) * thread_bandwidth)
            for one in rounds
            if len(one.task_seconds) > 1
        ]

    def seconds(self, bandwidth: float = math.inf, *, dearer: float = 1) -> float:
        """Where threads together would pass the `bandwidth`, each byte waits for the difference."""
        return self._work + sum(
            dearer * self._cost + size * max(0, 1 / bandwidth - 1 / wanted)
            for size, wanted in self._shared
        )
