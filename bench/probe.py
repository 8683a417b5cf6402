"""Measures the machine's limits: probe.cpp, and the libraries' matmul that caps its peak."""

import json
import os
import platform
import shlex
import subprocess
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np

from bench.roof import LIBRARY_HEADROOM, Limits
from bench.timing import fastest_call
from bench.worker import Worker

MATMUL_SHAPE = (512, 768, 3072)


def _matmul_rate(library: str, threads: int) -> float:
    rows, depth, columns = MATMUL_SHAPE
    random = np.random.default_rng(0)
    a = random.standard_normal((rows, depth), np.float32)
    b = random.standard_normal((depth, columns), np.float32)
    if library == "torch":
        import torch

        torch.set_num_threads(threads)
        a, b = torch.from_numpy(a), torch.from_numpy(b)
    return 2 * rows * depth * columns / fastest_call(lambda: a @ b, 0.25)


class Probe:
    """Keeps the best limits seen, as a job keeps its best round: a machine's speed drifts."""

    def __init__(self, folder: Path) -> None:
        self._program = folder / "probe"
        self._best: dict[int, dict[str, float]] = {}
        self._library_rates: dict[tuple[str, int], float] = {}
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
        source = Path(__file__).with_name("probe.cpp")
        command = [*compiler, "-std=c++20", "-O2", native, "-pthread", source, "-o", self._program]
        try:
            subprocess.run(command, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise click.ClickException(
                f"the roof probe needs a C++20 compiler; name one in CXX ({error})"
            ) from error

    def measure(self, threads: int) -> None:
        best = self._best.setdefault(threads, {})
        for name, rate in json.loads(
            subprocess.check_output([self._program, str(threads)])
        ).items():
            best[name] = max(rate, best.get(name, 0))

    def uncapped(self, threads: int) -> Limits:
        if threads not in self._best:
            self.measure(threads)
        peaks = dict(self._best[threads])
        return Limits(peaks.pop("bandwidth"), peaks)

    def limits(self, threads: int) -> Limits:
        limits, rate = self.uncapped(threads), 0.0
        for library in filter(find_spec, ("numpy", "torch")):
            # Once one library lifts the cap above the peak, a faster one changes nothing.
            if LIBRARY_HEADROOM * rate < limits.peaks["float32"]:
                rate = max(rate, self._library_rate(library, threads))
        return limits.capped(rate)

    def _library_rate(self, library: str, threads: int) -> float:
        if (library, threads) not in self._library_rates:
            with Worker(threads, str, library) as worker:
                self._library_rates[library, threads] = worker.call(_matmul_rate, threads)
        return self._library_rates[library, threads]
