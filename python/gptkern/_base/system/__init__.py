"""All that differs between Linux or macOS and Windows. `posix` says what each name means."""

import sys

if sys.platform == "win32":
    from gptkern._base.system import windows as system
else:
    from gptkern._base.system import posix as system

__all__ = ["system"]
