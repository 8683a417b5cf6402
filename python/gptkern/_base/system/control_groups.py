"""Linux limits containers and batch jobs through control groups, of which each may have a limit."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def memory_limits() -> Iterator[int]:
    for path in _limit_files():
        with suppress(OSError, ValueError):  # not visible from here, or "max"
            yield int(path.read_text())


def _limit_files() -> Iterator[Path]:
    """Those of this process's group and of all above it, in versions 2 and 1 of control groups."""
    try:
        memberships = os.fsdecode(_MEMBERSHIPS.read_bytes()).splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                yield _GROUPS / level / "memory.max"
            elif "memory" in controllers.split(","):
                yield _GROUPS / controllers / level / "memory.limit_in_bytes"
