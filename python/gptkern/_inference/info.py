"""What the engine was built with, and what it found on this machine."""

from typing import Any

from gptkern import _engine


def info() -> dict[str, Any]:
    """The version, the instruction sets, the default number of threads and the usable GPUs."""
    return {
        "version": _engine.version,
        "isa": _engine.isa(),
        "available_isas": _engine.available_isas(),
        "threads": _engine.default_threads(),
        "cuda_built": _engine.cuda_built,
        "cuda_devices": _engine.cuda_devices(),
    }
