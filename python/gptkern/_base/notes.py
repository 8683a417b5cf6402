"""Notes: what a user should know about a result that is not an error."""

import warnings


def note(message: str) -> None:
    """A `UserWarning`, which the command line shows as a line on standard error."""
    warnings.warn(message, UserWarning, stacklevel=2)
