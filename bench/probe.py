"""Measures the machine's limits: probe.cpp, and the libraries' matmul that caps its peak."""

import json
import math
import os
import platform
import shlex
import subprocess
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import click
import numpy as np

from bench.roof import LIBRARY_HEADROOM, Limits
from bench.tables import Figure, Row
from bench.timing import fastest_call
from bench.worker import Worker

MATMUL_SHAPE = (512, 768, 3072)


def _product(library: str, threads: int) -> Callable[[], object]:
    rows, depth, columns = MATMUL_SHAPE
    random = np.random.default_rng(0)
    shapes = (rows, depth), (depth, columns), (rows, columns)
    a, b, out = (random.standard_normal(shape, np.float32) for shape in shapes)
    if library == "numpy":
        return lambda: np.matmul(a, b, out=out)
    import torch

    torch.set_num_threads(threads)
    a, b, out = map(torch.from_numpy, (a, b, out))
    return lambda: torch.matmul(a, b, out=out)


def _matmul_rate(product: Callable[[], object]) -> float:
    return 2 * math.prod(MATMUL_SHAPE) / fastest_call(product, 0.2)


class Probe:
    """Keeps the best limits seen: a machine's speed drifts, and a roof must be above every run."""

    def __init__(self, folder: Path) -> None:
        self._program = folder / "probe"
        self._best: dict[int, dict[str, float]] = {}
        self.bandwidths: dict[int, list[float]] = {}  # every measurement, by threads
        self._library_rates: dict[int, float] = {}
        self._libraries: dict[tuple[str, int], Worker] = {}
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
        probed = json.loads(subprocess.check_output([self._program, str(threads)]))
        self.bandwidths.setdefault(threads, []).append(probed["bandwidth"])
        for name, rate in probed.items():
            best[name] = max(rate, best.get(name, 0))
        # The cap gets as many tries as the jobs: one unlucky try would lower every roof.
        for library in filter(find_spec, ("numpy", "torch")):
            rate = self._library_rates.get(threads, 0)
            if LIBRARY_HEADROOM * rate < best["float32"]:
                tried = self._library(library, threads).call(_matmul_rate)
                self._library_rates[threads] = max(rate, tried)

    def uncapped(self, threads: int) -> Limits:
        if threads not in self._best:
            self.measure(threads)
        peaks = dict(self._best[threads])
        return Limits(peaks.pop("bandwidth"), peaks)

    def limits(self, threads: int) -> Limits:
        return self.uncapped(threads).capped(self._library_rates[threads])

    def table(self, threads: int) -> tuple[str, list[Row]]:
        probed, limits = self.uncapped(threads), self.limits(threads)
        row: Row = {"Memory, GB/s": Figure(limits.bandwidth / 1e9, "{:.1f}")}
        # Neighbours on a shared host move the bandwidth, and with it decoding's share of the best.
        row["Its median"] = Figure(median(self.bandwidths[threads]) / 1e9, "{:.1f}")
        row |= {f"{dtype}, GOP/s": Figure(peak / 1e9) for dtype, peak in limits.peaks.items()}
        if probed != limits:
            row["float32 before the cap"] = Figure(probed.peaks["float32"] / 1e9)
        return "The machine's limits", [row]

    def _library(self, library: str, threads: int) -> Worker:
        if (library, threads) not in self._libraries:
            self._libraries[library, threads] = Worker(threads, _product, library, threads)
        return self._libraries[library, threads]

    def close(self) -> None:
        for worker in self._libraries.values():
            worker.close()
