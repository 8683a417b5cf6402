"""The timing loop. A machine's speed drifts, so whatever is compared takes turns in one run."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Any

LEAST_ROUNDS = 3  # which a deadline does not cut

# Is told the round's number, 0 for the warm-up. Returns what it measured, or None to sit it out.
Contestant = Callable[[int], Any]


@dataclass
class Samples:
    """What each contestant measured."""

    warm_up: dict[Any, Any] = field(default_factory=dict)
    rounds: dict[Any, list[Any]] = field(default_factory=lambda: defaultdict(list))

    def median(self, name: Hashable) -> float:
        return median(self.rounds[name])

    def ratios(self, over: Hashable, under: Hashable) -> list[float]:
        """One for each round, so that drift between rounds cancels."""
        return [a / b for a, b in zip(self.rounds[over], self.rounds[under], strict=True)]

    def ratio(self, over: Hashable, under: Hashable) -> float:
        return median(self.ratios(over, under))


def take_turns(
    *heats: Mapping[Any, Contestant],
    rounds: int,
    warm_up: bool = True,
    after_round: Callable[[], object] = lambda: None,
    deadline: float = math.inf,
) -> Samples:
    """A round runs the heats in order, and each heat in the reverse of its order the round before.

    No round starts that would end after the `deadline`, a time of `time.monotonic`.
    """
    samples, took = Samples(), 0.0
    for number in range(0 if warm_up else 1, 1 + rounds):
        start = time.monotonic()
        if number > LEAST_ROUNDS and start + took > deadline:
            break
        for heat in heats:
            for name, contestant in list(heat.items())[:: -1 if number % 2 else 1]:
                if (measured := contestant(number)) is None:
                    continue
                if number:
                    samples.rounds[name].append(measured)
                else:
                    samples.warm_up[name] = measured
        after_round()
        took = time.monotonic() - start
    return samples


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def timed(function: Callable[..., object], *arguments: Any, **options: Any) -> Contestant:
    """A contestant that makes the same call in every round, and measures its seconds."""
    return lambda _: seconds_of(lambda: function(*arguments, **options))


def fastest_call(call: Callable[[], object], seconds: float, least_calls: int = 2) -> float:
    """One turn of a call too short to time once. The first may find the caches cold."""
    end = time.perf_counter() + seconds
    times = [seconds_of(call) for _ in range(least_calls)]
    while time.perf_counter() < end:
        times.append(seconds_of(call))
    return min(times)
