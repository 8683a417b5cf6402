"""Linux and macOS."""

import fcntl
import os
import platform
import re
import shlex
import shutil
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from pathlib import Path

from gptkern._base.system import control_groups

assert sys.platform != "win32"  # so that type checkers for Windows stop here

# Those that ask a process to end, besides Ctrl-C.
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
END_OF_INPUT_KEYS = "Ctrl-D"
# For a folder of drafts, which others must not read before they have their final permissions.
DRAFTS_MODE = 0o700

_MAX_LINKS = 40  # as many as Linux follows


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def memory_limits() -> list[int]:
    """Those of the containers and batch jobs that this process is in."""
    return list(control_groups.memory_limits())


def processor_name() -> str:
    with suppress(OSError):
        if name := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return name[1]
    return platform.machine()


def prepare_stream(stream: TextIOWrapper) -> None:
    """Makes standard output or error take any text."""
    stream.reconfigure(errors="backslashreplace")


def reader_has_left(error: OSError) -> bool:
    """Whether that is why a write to standard output failed."""
    return isinstance(error, BrokenPipeError)


def quote(argument: str) -> str:
    """As the user would type it at a shell."""
    return shlex.quote(argument)


def expand_wildcards(argument: str) -> list[str]:
    """The files that an argument names. The shell has seen to that."""
    return [argument]


def name_problem(path: Path) -> str | None:
    """Why no file or folder may have this name."""
    return None


def may_write_in(folder: Path) -> bool:
    return os.access(folder, os.W_OK | os.X_OK)


def replacement_problem(file: Path) -> str | None:
    """Why a file cannot be replaced, though its folder may be written in."""
    folder = file.parent.stat()
    is_shared = folder.st_mode & stat.S_ISVTX  # such as /tmp
    if is_shared and os.geteuid() not in (0, folder.st_uid, file.stat().st_uid):
        return "only its owner may replace it"
    return None


def replace(draft: Path, target: Path) -> None:
    draft.replace(target)


def copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    # Only root may give a file away, and some file systems have neither owners nor modes.
    for owner in (-1, status.st_uid):
        with suppress(OSError):
            os.chown(new, owner, status.st_gid)
    with suppress(OSError):
        shutil.copymode(old, new)


@contextmanager
def turn_in(folder: Path) -> Iterator[None]:
    """Waits for a lock on the folder itself, since a lock file would stay among the results."""
    from filelock import lock_descriptor  # slow to import, and most commands do not need it

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot lock a folder
            lock_descriptor(descriptor)
        yield
    finally:
        os.close(descriptor)


def descriptor_named(path: Path) -> int | None:
    """The number of the open file that an output such as /dev/stdout or /dev/fd/3 stands for.

    Raises `OSError` if that cannot be written to.
    """
    link = path
    for _ in range(_MAX_LINKS):
        if link.name.isdecimal() and os.path.realpath(link.parent) == os.path.realpath("/dev/fd"):
            if not _open_for_writing(int(link.name)):
                raise OSError(f"cannot write {path}: it is not open for writing")
            return int(link.name)
        if not link.is_symlink():
            return None
        link = link.parent / link.readlink()
    raise OSError(f"cannot write {path}: its symbolic links go round in a circle")


def _open_for_writing(descriptor: int) -> bool:
    try:
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
    except (OSError, OverflowError):
        return False
