"""Cleaning up when the process is told to end."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gptkern._base.system import system


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """Lets the block's `finally` clauses run before a signal such as SIGTERM ends the process.

    Python does that only for Ctrl-C. A signal that the program handles or ignores is left alone.
    """
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second signal must not interrupt the cleaning
            raise SystemExit(128 + number)

    may_handle = threading.current_thread() is threading.main_thread()
    fatal = [
        number
        for number in system.ENDING_SIGNALS
        if may_handle and signal.getsignal(number) == signal.SIG_DFL
    ]
    try:
        for number in fatal:
            signal.signal(number, unwind)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def deferring_termination() -> Iterator[Callable[[], bool]]:
    """Holds back Ctrl-C, SIGTERM and the like until the block ends, which can ask if one came.

    A second Ctrl-C is not held back. A signal that the program handles or ignores is left alone.
    """
    received: list[int] = []

    def defer(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    may_handle = threading.current_thread() is threading.main_thread()
    usual = {
        number: handler
        for number in (signal.SIGINT, *system.ENDING_SIGNALS)
        if may_handle
        and (handler := signal.getsignal(number)) in (signal.SIG_DFL, signal.default_int_handler)
    }
    try:
        for number in usual:
            signal.signal(number, defer)
        yield lambda: bool(received)
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
