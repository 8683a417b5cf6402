"""An object in a process of its own, so that runtimes share no thread pool or allocator."""

import ctypes
import multiprocessing
import os
import platform
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar
from unittest import mock

Result = TypeVar("Result")

NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}

_subject: Any = None


def _create(factory: Callable[..., object], *arguments: Any) -> None:
    global _subject
    os.dup2(2, 1)  # Standard output is for the tables.
    _subject = factory(*arguments)


def _apply(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(_subject, *arguments)


def _wait_until_idle(_: object) -> None:
    """Thread pools spin after their work, and would take the cores from the next worker."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.002:
            return


def release_freed_memory(_: object) -> None:
    """A peer's allocator keeps all that loading took, and a whole field of them would not fit."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class Worker:
    """Holds factory(*arguments) in a new process whose libraries use `threads` threads."""

    _latest: "Worker | None" = None

    def __init__(
        self,
        threads: int,
        factory: Callable[..., object],
        *arguments: Any,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        sizes = {f"{pool}_NUM_THREADS": str(threads) for pool in ("OMP", "OPENBLAS", "MKL")}
        no_bars = {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        with mock.patch.dict(os.environ, sizes | NO_TELEMETRY | no_bars, **environment or {}):
            created = self._process.submit(_create, factory, *arguments)
        try:
            created.result()
        except BaseException:
            self.close()
            raise
        self._take_over()

    def start(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Starts function(subject, *arguments) in the process."""
        return self._process.submit(_apply, function, *arguments)

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Runs it to the end, after the previous worker's threads have gone to sleep."""
        self._take_over()
        return self.start(function, *arguments).result()

    def _take_over(self) -> None:
        if Worker._latest not in (None, self):
            with suppress(RuntimeError):  # it is closed, or has crashed
                Worker._latest.start(_wait_until_idle).result()
        Worker._latest = self

    def close(self) -> None:
        self._process.shutdown(cancel_futures=True)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
