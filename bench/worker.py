"""An object in a process of its own, so that runtimes share no thread pool or allocator."""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, TypeVar
from unittest import mock

Result = TypeVar("Result")

NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
# Thread pools spin after their work; OpenBLAS's, the longest, for about a tenth of a second.
SETTLE_SECONDS = 0.12

_subject: Any = None


def _create(factory: Callable[..., object], *arguments: Any) -> None:
    global _subject
    os.dup2(2, 1)  # Standard output is for the tables.
    _subject = factory(*arguments)


def _apply(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(_subject, *arguments)


class Worker:
    """Holds factory(*arguments) in a new process whose libraries use `threads` threads."""

    _latest: "Worker | None" = None

    def __init__(self, threads: int, factory: Callable[..., object], *arguments: Any) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        sizes = {f"{pool}_NUM_THREADS": str(threads) for pool in ("OMP", "OPENBLAS", "MKL")}
        with mock.patch.dict(os.environ, sizes | NO_TELEMETRY):
            created = self._process.submit(_create, factory, *arguments)
        try:
            created.result()
        except BaseException:
            self.close()
            raise
        Worker._latest = self

    def start(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Starts function(subject, *arguments) in the process."""
        return self._process.submit(_apply, function, *arguments)

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Runs it to the end, after the previous worker's threads have gone to sleep."""
        if Worker._latest is not self:
            time.sleep(SETTLE_SECONDS)
        Worker._latest = self
        return self.start(function, *arguments).result()

    def close(self) -> None:
        self._process.shutdown(cancel_futures=True)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
