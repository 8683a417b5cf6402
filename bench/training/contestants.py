"""gptkern, or PyTorch in one of its settings, training in a process of its own."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from operator import methodcaller

from bench.runtimes import PEER_ALLOCATOR
from bench.training import jobs
from bench.worker import THIS_PYTHON, Worker

# PyTorch's settings: what is compiled, and whether the allocator keeps the memory that is freed.
SETTINGS = {
    "eager": ("nothing", False),
    "eager-kept": ("nothing", True),
    "compiled-blocks": ("blocks", True),
    "compiled": ("whole", True),
}
TURN_SECONDS = 1


def _stepper(name: str, job: str, source: str, dtype: str, threads: int) -> Callable[[], float]:
    if name not in SETTINGS:
        return jobs.stepper(job, source, dtype, threads)
    pytorch = import_module("bench.training.pytorch")
    return pytorch.stepper(jobs.JOBS[job], source, dtype, threads, SETTINGS[name][0])


class Trainee:
    """Loads the model and warms up, and PyTorch takes a trial turn, while its memory is watched."""

    def __init__(
        self,
        name: str,
        dtype: str,
        job: str,
        source: str,
        threads: int,
        python: Sequence[str] = THIS_PYTHON,
    ) -> None:
        self.name, self.dtype, self.is_parked = name, dtype, False
        environment = PEER_ALLOCATOR if name in SETTINGS and SETTINGS[name][1] else {}
        arguments = threads, _stepper, name, job, source, dtype, threads
        self._load = partial(Worker, *arguments, environment=environment, python=python)
        with ExitStack() as on_error:
            self._worker = on_error.enter_context(self._load(watch_memory=True))
            self.first_loss = self._worker.call(methodcaller("__call__"))
            self.trial_seconds = self.turn(0) if name in SETTINGS else None
            self.peak_megabytes = self._worker.memory.stop()
            on_error.pop_all()

    def turn(self, _: int) -> float:
        if not self.is_parked:
            return self._worker.call(jobs.fastest_step, TURN_SECONDS)
        with self._load() as worker:
            worker.call(methodcaller("__call__"))
            return worker.call(jobs.fastest_step, TURN_SECONDS)

    def park(self) -> None:
        """Gives back its memory. It then loads and warms up anew for each turn."""
        self.is_parked = True
        self.close()

    def close(self) -> None:
        self._worker.close()
