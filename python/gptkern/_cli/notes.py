"""What a command tells its user beside its result."""

import sys

from gptkern._cli.output import printable


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
