"""A process's private memory, which Linux calls RssAnon."""

import re
import threading
from contextlib import suppress
from pathlib import Path


def private_bytes(pid: int | str = "self") -> int:
    """0 once the process has ended."""
    found = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 if found else 0


def available_megabytes() -> float:
    return int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) * 1024e-6


class PeakMemory:
    """Samples every so many `seconds` until it is stopped, since Linux keeps no high-water mark."""

    def __init__(self, pid: int, seconds: float = 0.001) -> None:
        self._seconds = seconds
        self._pid, self._peak, self._stopped = pid, 0, threading.Event()
        self._sampler = threading.Thread(target=self._sample, daemon=True)
        self._sampler.start()

    def _sample(self) -> None:
        with suppress(FileNotFoundError, ProcessLookupError):  # the process is gone
            while not self._stopped.wait(self._seconds):
                self._peak = max(self._peak, private_bytes(self._pid))

    def stop(self) -> float:
        """The peak, in MB."""
        self._stopped.set()
        self._sampler.join()
        return self._peak / 1e6
