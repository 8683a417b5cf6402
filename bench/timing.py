"""Clocks. The shortest time counts, since interference only ever adds to it."""

import time
from collections.abc import Callable


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def fastest_call(call: Callable[[], object], seconds: float) -> float:
    """Repeats a call for about `seconds`, and at least twice, since the first may warm up."""
    end = time.perf_counter() + seconds
    times = [seconds_of(call), seconds_of(call)]
    while time.perf_counter() < end:
        times.append(seconds_of(call))
    return min(times)
