"""Starts the gptkern command from outside the package, whose import can itself fail."""

import sys


def main() -> None:
    try:
        from gptkern._tools.main import main as run
    except ImportError as error:  # such as a GPTKERN_ISA that the processor lacks
        sys.exit(f"gptkern: error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    run()
