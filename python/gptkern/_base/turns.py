"""A lock for threads that a forked child finds free."""

from __future__ import annotations

import os
import threading


class Turns:
    """Hold it as `with turns.lock:`. The thread that holds it may take it again."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    @property
    def lock(self) -> threading.RLock:
        """Each process has its own: a child lacks the thread that would release its parent's."""
        return self._by_process.setdefault(os.getpid(), threading.RLock())
