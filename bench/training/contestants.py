"""gptkern, or PyTorch in one of its settings, training in a process of its own."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from bench.runtimes import PEER_ALLOCATOR
from bench.timing import seconds_of
from bench.training.jobs import Job
from bench.worker import Worker
from gptkern import AdamW, Trainer

# PyTorch's settings: what is compiled, and whether the allocator keeps the memory that is freed.
SETTINGS = {
    "eager": ("nothing", False),
    "eager-kept": ("nothing", True),
    "compiled-blocks": ("blocks", True),
    "compiled": ("whole", True),
}
TURN_SECONDS = 2


class Contestant:
    """Loads the model, warms up and takes a first turn, all while its memory is watched."""

    def __init__(self, name: str, job: Job, source: str, dtype: str, threads: int) -> None:
        self.name, self.peak_bytes = name, 0
        self.turns: list[float] = []  # the seconds of each one's fastest step
        kept = name in SETTINGS and SETTINGS[name][1]
        environment = {"GLIBC_TUNABLES": PEER_ALLOCATOR} if kept else {}
        with ExitStack() as on_error:
            self._worker = on_error.enter_context(Worker(threads, _Steps, environment=environment))
            with self._watching_memory():
                self.first_loss = self._worker.call(_Steps.begin, name, job, source, dtype, threads)
                self.take_turn()
            on_error.pop_all()

    @property
    def seconds(self) -> float:
        return min(self.turns)

    def take_turn(self) -> None:
        self.turns.append(self._worker.call(_Steps.fastest, TURN_SECONDS))

    def close(self) -> None:
        self._worker.close()

    @contextmanager
    def _watching_memory(self) -> Iterator[None]:
        """Linux keeps no high-water mark of private memory, so it is sampled."""
        status, done = Path(f"/proc/{self._worker.call(_Steps.process)}/status"), threading.Event()

        def watch() -> None:
            while not done.wait(0.005):
                if found := re.search(r"RssAnon:\s*(\d+) kB", status.read_text()):
                    self.peak_bytes = max(self.peak_bytes, int(found[1]) * 1024)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


class _Steps:
    """The part that lives in the other process."""

    def process(self) -> int:
        return os.getpid()

    def begin(self, name: str, job: Job, source: str, dtype: str, threads: int) -> float:
        if name == "gptkern":
            self._step = _stepper(job, source, dtype, threads)
        else:
            pytorch = import_module("bench.training.pytorch")
            self._step = pytorch.stepper(job, source, dtype, threads, SETTINGS[name][0])
        return self._step()

    def fastest(self, seconds: float) -> float:
        times = [seconds_of(self._step)]
        while sum(times) < seconds:
            times.append(seconds_of(self._step))
        return min(times)


def _stepper(job: Job, source: str, dtype: str, threads: int) -> Callable[[], float]:
    options = {"lora": job.lora, "dtype": dtype, "threads": threads}
    trainer = Trainer(source, optimizer=AdamW(1e-4, clip=1.0), **options)
    batch = job.batch(trainer.config.vocab_size)
    return lambda: trainer.step(*batch).loss
