"""Windows. `posix` says what each name means."""

import ctypes
import errno
import glob
import hashlib
import os
import platform
import re
import secrets
import signal
import stat
import subprocess
import sys
import tempfile
import time
import winreg
from contextlib import AbstractContextManager, suppress
from io import TextIOWrapper
from pathlib import Path

assert sys.platform == "win32"  # so that type checkers on other systems stop here

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGBREAK)
END_OF_INPUT_KEYS = "Ctrl-Z and Enter"
# For 0o700, Python gives the folder an owner-only list of rights, which files keep when moved out.
DRAFTS_MODE = 0o777

_PROCESSOR_KEY = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
# After a colon, the name would be that of a hidden stream within another file.
_FORBIDDEN = re.compile(r'[<>:"|?*\x00-\x1f]')
_DEVICE = re.compile(r"(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\..*)?", re.IGNORECASE)
# Virus scanners and the search index hold each new file for a moment. In seconds.
_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 2.0)
_HELD = "it is open in another program, such as Excel; close it, or give another name"


class _MemoryStatus(ctypes.Structure):
    """MEMORYSTATUSEX."""

    _fields_ = (
        ("length", ctypes.c_uint32),
        ("load", ctypes.c_uint32),
        ("physical", ctypes.c_uint64),
        ("others", ctypes.c_uint64 * 6),
    )


def physical_memory() -> int:
    status = _MemoryStatus(length=ctypes.sizeof(_MemoryStatus))
    if not ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.byref(status)):
        raise ctypes.WinError()
    return int(status.physical)


def memory_limits() -> list[int]:
    """Windows refuses an allocation past a job's limit, where Linux kills the process later."""
    return []


def processor_name() -> str:
    with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _PROCESSOR_KEY) as key:
        return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
    return platform.machine()


def prepare_stream(stream: TextIOWrapper) -> None:
    """A file or pipe would get a code page of 256 characters, and other line ends than on Linux."""
    encoding = None if os.environ.get("PYTHONIOENCODING") else "utf-8"
    stream.reconfigure(encoding=encoding, errors="backslashreplace", newline="\n")


def reader_has_left(error: OSError) -> bool:
    """The C library says EINVAL for a pipe that is closing, but also for a lost network drive."""
    is_pipe = stat.S_ISFIFO(os.fstat(1).st_mode)
    return isinstance(error, BrokenPipeError) or (is_pipe and error.errno == errno.EINVAL)


def quote(argument: str) -> str:
    return subprocess.list2cmdline([argument])


def expand_wildcards(argument: str) -> list[str]:
    """Neither cmd nor PowerShell does it. Brackets are no wildcards here."""
    if os.path.exists(argument):
        return [argument]
    return sorted(glob.glob(argument.replace("[", "[[]"))) or [argument]


def name_problem(path: Path) -> str | None:
    if str(path).lower() == os.devnull:
        return None
    for name in path.parts[bool(path.anchor) :]:
        if found := _FORBIDDEN.search(name):
            return f"Windows allows no {found[0]!r} in a name"
        if found := _DEVICE.fullmatch(name):
            return f"Windows keeps the name {found[1]!r} for a device"
    return None


def may_write_in(folder: Path) -> bool:
    """`os.access` does not read a folder's permissions, and `tempfile` believes it."""
    probe = folder / f".{secrets.token_hex(4)}"
    try:
        os.close(os.open(probe, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY))
    except OSError:
        return False
    return True


def replacement_problem(file: Path) -> str | None:
    try:
        _replace_patiently(file, file)  # changes nothing, but needs the file to itself
    except PermissionError:
        return _HELD
    return None if os.access(file, os.W_OK) else "it is read-only"


def replace(draft: Path, target: Path) -> None:
    try:
        _replace_patiently(draft, target)
    except PermissionError as error:
        raise PermissionError(f"cannot write {target}: {_HELD}") from error


def _replace_patiently(draft: Path, target: Path) -> None:
    for pause in _PAUSES:
        with suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(pause)
    draft.replace(target)


def copy_permissions(old: Path, new: Path) -> None:
    """A new file takes those of its folder."""


def turn_in(folder: Path) -> AbstractContextManager[object]:
    """A folder cannot be locked, so the user's processes agree on a temporary file."""
    from filelock import FileLock  # slow to import, and most commands do not need it

    name = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(folder)))).hexdigest()
    return FileLock(Path(tempfile.gettempdir(), f"gptkern-{name[:32]}.lock"))


def descriptor_named(path: Path) -> int | None:
    return None
