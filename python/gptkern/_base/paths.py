"""Arguments that name a file, a folder or a hub model."""

import os
from pathlib import Path

from gptkern._base import checks

DEFAULT_MODEL = "openai-community/gpt2"

Source = str | os.PathLike[str]


def as_path(name: str, value: object, allowed: str) -> Path:
    """Refuses "", as from an unset shell variable, which Path would take for the current folder."""
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be {allowed}, not {checks.describe(value)}")
    if value == "":
        raise ValueError(f"{name} must be {allowed}, not an empty string")
    return Path(os.path.expanduser(value))
