"""How much memory this process may have."""

from gptkern._base.system import system


def require_memory(needed: int, what: str, dtype: str) -> None:
    """Raises `MemoryError` if `needed` bytes cannot fit. `what` names them, in the plural.

    Each array alone would be granted, and the system would kill the process part-way.
    """
    if needed > (limit := memory_limit()):
        holder = (
            "this machine has"
            if limit == system.physical_memory()
            else "this container or job is limited to"
        )
        raise MemoryError(
            f"{what} take {readable_size(needed)} in {dtype}, "
            f"but {holder} {readable_size(limit)} of memory"
        )


def memory_limit() -> int:
    return min([system.physical_memory(), *system.memory_limits()])


def readable_size(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"
