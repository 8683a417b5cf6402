"""An object in a process of its own, so that runtimes share no thread pool or allocator."""

import ctypes
import os
import pickle
import platform
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from bench.memory import PeakMemory

Result = TypeVar("Result")

CHECKOUT = Path(__file__).parents[1]
THIS_PYTHON = (sys.executable,)
NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}

# Standard output carries the answers, so whatever a library prints goes to standard error.
_SERVE = """
import os, sys
answers = open(os.dup(1), "wb")
os.dup2(2, 1)
sys.path.insert(0, sys.argv[1])
from bench.worker import serve
serve(answers)
"""


def serve(answers: Any) -> None:
    """In the worker: the first request makes the subject, which every later one is given."""

    def answer(result: object, error: Exception | None = None) -> None:
        answers.write(pickle.dumps((result, error, traceback.format_exc())))
        answers.flush()

    answer((sys.platform, os.getpid()))
    subject: list[object] = []
    while sys.stdin.buffer.peek(1):
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            result = function(*subject, *arguments)
            answer(result if subject else subject.append(result))
        except Exception as error:
            # Another library's exception would have the parent import that library.
            known = type(error).__module__ in ("builtins", "gptkern")
            answer(None, error if known else RuntimeError(repr(error)))


def _wait_until_idle(_: object) -> None:
    """Thread pools spin after their work, and would take the cores from the next worker."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.002:
            return


def _describe(_: object) -> str:
    gptkern = import_module("gptkern")
    return f"{gptkern.__version__} with {gptkern.info()['isa']}"


def build_in(python: Sequence[str]) -> str:
    """The version and the instruction set of the gptkern that this command's Python has."""
    with Worker(1, object, python=python) as worker:
        return worker.call(_describe)


def release_freed_memory(_: object) -> None:
    """A peer's allocator keeps all that loading took, and a whole field of them would not fit."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class Worker:
    """Holds factory(*arguments) in a new process whose libraries use `threads` threads.

    With `watch_memory`, and on Linux, `memory` samples that process from before the factory runs.
    """

    _latest: Sequence["Worker"] = ()

    def __init__(
        self,
        threads: int,
        factory: Callable[..., object],
        *arguments: Any,
        environment: Mapping[str, str] | None = None,
        python: Sequence[str] = THIS_PYTHON,
        watch_memory: bool = False,
    ) -> None:
        variables = {f"{pool}_NUM_THREADS": str(threads) for pool in ("OMP", "OPENBLAS", "MKL")}
        variables |= NO_TELEMETRY | {"HF_HUB_DISABLE_PROGRESS_BARS": "1", **(environment or {})}
        self._process = subprocess.Popen(
            [*python, "-c", _SERVE, CHECKOUT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables,
        )
        self.memory: PeakMemory | None = None
        try:
            system, pid = self._receive()
            if watch_memory and system == "linux":
                self.memory = PeakMemory(pid)
            self.call(factory, *arguments)
        except BaseException:
            self.close()
            raise

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Runs function(subject, *arguments), after the previous worker's threads are asleep."""
        return Worker.call_together([self], function, *arguments)[0]

    @staticmethod
    def call_together(
        workers: Sequence["Worker"], function: Callable[..., Result], *arguments: Any
    ) -> list[Result]:
        for previous in (worker for worker in Worker._latest if worker not in workers):
            with suppress(RuntimeError):  # it is closed, or has crashed
                previous._send(_wait_until_idle)
                previous._receive()
        Worker._latest = workers
        for worker in workers:
            worker._send(function, *arguments)
        return [worker._receive() for worker in workers]

    def _send(self, function: Callable[..., object], *arguments: Any) -> None:
        request = pickle.dumps((function, arguments))
        try:
            self._process.stdin.write(request)
            self._process.stdin.flush()
        except (OSError, ValueError) as error:
            raise RuntimeError("the worker has ended") from error

    def _receive(self) -> Any:
        if not self._process.stdout.peek(1):
            raise RuntimeError(f"the worker ended with status {self._process.wait()}")
        result, error, trace = pickle.load(self._process.stdout)
        if error:
            raise error from RuntimeError(f"in the worker:\n{trace}")
        return result

    def close(self) -> None:
        for pipe in (self._process.stdin, self._process.stdout):
            with suppress(BrokenPipeError):
                pipe.close()
        self._process.wait()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
