"""How much memory this process may have."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def require_memory(needed: int, what: str, dtype: str) -> None:
    """Raises `MemoryError` if `needed` bytes cannot fit. `what` names them, in the plural.

    Each array alone would be granted, and the system would kill the process part-way.
    """
    if needed > (limit := memory_limit()):
        holder = (
            "this machine has" if limit == _present() else "this container or job is limited to"
        )
        raise MemoryError(
            f"{what} take {readable_size(needed)} in {dtype}, "
            f"but {holder} {readable_size(limit)} of memory"
        )


def memory_limit() -> int:
    return min([_present(), *_group_limits()])


def readable_size(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"


def _present() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _group_limits() -> Iterator[int]:
    """Linux limits containers and batch jobs through control groups, of which each may have one."""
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
