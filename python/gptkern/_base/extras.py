"""Imports of the libraries that only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Turns a failed import inside the block into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f'{purpose} needs {error.name}: pip install "gptkern[{name}]"', name=error.name
        ) from error
