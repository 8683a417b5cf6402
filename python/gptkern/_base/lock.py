"""One job at a time in a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# It stays when the job ends: were it removed, two later jobs could each lock a file of this name.
# On Windows it goes, since there no file is removed while another job has it open.
NAME = ".lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process dies, so a killed job never blocks the next."""
    from filelock import FileLock, Timeout  # slow to import, and other commands do not need it

    try:
        held = FileLock(folder / NAME).acquire(timeout=0)
    except Timeout:
        raise ValueError(
            f"another job is running in {folder}; wait for it to end, or give a new folder"
        ) from None
    with held:
        yield
