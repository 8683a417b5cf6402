"""Notes: what a user should know about a result that is not an error."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def note(message: str) -> None:
    """A `UserWarning`, which the command line shows as a line on standard error."""
    if (notes := _collected.get()) is None:
        warnings.warn(message, UserWarning, stacklevel=2)
    elif message not in notes:
        notes.append(message)


@contextmanager
def collecting_notes() -> Iterator[list[str]]:
    """For a worker, whose user is elsewhere. Unlike `catch_warnings`, it is safe among threads."""
    notes: list[str] = []
    token = _collected.set(notes)
    try:
        yield notes
    finally:
        _collected.reset(token)
