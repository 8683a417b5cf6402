"""gptkern, or PyTorch in one of its settings, training in a process of its own."""

from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from operator import methodcaller

from bench.runtimes import PEER_ALLOCATOR
from bench.training import jobs
from bench.worker import Worker

# PyTorch's settings: what is compiled, and whether the allocator keeps the memory that is freed.
SETTINGS = {
    "eager": ("nothing", False),
    "eager-kept": ("nothing", True),
    "compiled-blocks": ("blocks", True),
    "compiled": ("whole", True),
}
TURN_SECONDS = 2


def _stepper(name: str, job: str, source: str, dtype: str, threads: int) -> Callable[[], float]:
    if name == "gptkern":
        return jobs.stepper(job, source, dtype, threads)
    pytorch = import_module("bench.training.pytorch")
    return pytorch.stepper(jobs.JOBS[job], source, dtype, threads, SETTINGS[name][0])


class Trainee:
    """Loads the model, warms up and takes a trial turn, all while its memory is watched."""

    def __init__(self, name: str, job: str, source: str, dtype: str, threads: int) -> None:
        environment = PEER_ALLOCATOR if name in SETTINGS and SETTINGS[name][1] else {}
        arguments = threads, _stepper, name, job, source, dtype, threads
        with ExitStack() as on_error:
            self._worker = on_error.enter_context(
                Worker(*arguments, environment=environment, watch_memory=True)
            )
            self.first_loss = self._worker.call(methodcaller("__call__"))
            self.trial_seconds = self.turn(0)
            self.peak_megabytes = self._worker.memory.stop()
            on_error.pop_all()

    def turn(self, _: int) -> float:
        return self._worker.call(jobs.fastest_step, TURN_SECONDS)

    def close(self) -> None:
        self._worker.close()
