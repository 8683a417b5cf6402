"""Python for Windows under Wine, on Debian. Everything but Wine itself stays in build/wine."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from environment import CHECKOUT, install_debian

FOLDER = CHECKOUT / "build/wine"
VERSION = "3.11"

# Wine's own C library lacks functions that NumPy needs, and its C++ library, beside Microsoft's C
# library, corrupts the heap when PyTorch throws.
MICROSOFTS = "ucrtbase,vcruntime140,vcruntime140_1,msvcp140,msvcp140_atomic_wait"
# With these, Wine would offer to download .NET and a browser, and start a debugger after a crash.
DISABLED = "mscoree,mshtml,winedbg.exe"
# Where Wine differs from Windows. Its clock is finer than 64 ticks a second, and Dask would wait
# for ever to read one time five times over. It claims to make symbolic links, and the hub's client
# would lose its downloads.
SITE_CUSTOMIZE = """import os, time
time.time = lambda exact=time.time: int(exact() * 64) / 64
time.monotonic = lambda exact=time.monotonic: int(exact() * 64) / 64
def symlink(*_, **__):
    raise OSError(None, "A required privilege is not held by the client", None, 1314)
os.symlink = symlink
"""
# A timeout that Linux takes for "never" may not fit the 32 bits of Windows' sockets.
LEFT_OUT = ("CI", "DISPLAY", "HF_HUB_ETAG_TIMEOUT")


def windows_python() -> Path:
    """The folder of conda-forge's build, which also has the headers and the import library."""
    folder = FOLDER / "python"
    if not (folder / "python.exe").exists():
        create = ["micromamba", "create", "-qy", "--platform=win-64", "-c", "conda-forge"]
        subprocess.run([*create, "-p", folder, f"python={VERSION}"], check=True)
    # Pure Python lands in Linux's place, which Wine cannot tell from Lib.
    shutil.rmtree(folder / "lib", ignore_errors=True)
    return folder


def remove_packages() -> None:
    shutil.rmtree(windows_python() / "Lib/site-packages", ignore_errors=True)


def install(*arguments: str) -> None:
    """From Linux, so that Wine needs no network. pip would choose the dependencies as for Linux."""
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
    platform = ["--python-platform=windows", f"--python-version={VERSION}"]
    target = ["--target", windows_python() / "Lib/site-packages"]
    subprocess.run([*uv, *platform, *target, *arguments], check=True)


def as_windows(path: Path) -> str:
    return "Z:" + str(path.resolve()).replace("/", "\\")


def variables() -> dict[str, str]:
    """Python's own are left out, so that its encodings are those that a user of Windows gets."""
    hub = Path(os.environ.get("HF_HOME", Path.home() / ".cache/huggingface"), "hub")
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PYTHON") and name not in LEFT_OUT
    }
    return kept | {
        "WINEPREFIX": str(FOLDER / "prefix"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": f"{MICROSOFTS}=n,b;{DISABLED}=",
        "KMP_AFFINITY": "disabled",  # or PyTorch makes a call that Wine lacks
        "LC_ALL": "C.UTF-8",  # in which Wine reads the names of Linux's files
        "HF_HUB_CACHE": as_windows(Path(os.environ.get("HF_HUB_CACHE", hub))),
    }


def run(*command: str | Path, cwd: Path | None = None) -> subprocess.CompletedProcess[bytes]:
    """Python needs all three streams to be pipes or files that Wine can give it."""
    return subprocess.run(
        ["wine", *command], cwd=cwd, env=variables(), input=b"", capture_output=True
    )


@contextmanager
def running() -> Iterator[Path]:
    """Installs what is missing, and yields python.exe. Wine's services end with the block."""
    if not shutil.which("wine"):
        install_debian("wine", "wine64")
    folder = windows_python()
    _add_process_prng(folder)
    (folder / "Lib/sitecustomize.py").write_text(SITE_CUSTOMIZE)
    (FOLDER / "prefix").mkdir(exist_ok=True)
    # Services that a command with pipes had started would hold them open.
    quietly = {"env": variables(), "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["wineserver", "--persistent"], **quietly)
    try:
        subprocess.run(["wine", "winecfg", "-v", "win10"], check=True, **quietly)
        yield folder / "python.exe"
    finally:
        subprocess.run(["wineserver", "--kill"], **quietly)  # that of this prefix alone


def _add_process_prng(folder: Path) -> None:
    """Rust's library, and so tiktoken and safetensors, import this function, which Wine 8 lacks.

    The library has no code: it forwards to an older function that does the same.
    """
    if not (library := folder / "bcryptprimitives.dll").exists():
        zig, nothing = [sys.executable, "-m", "ziglang"], FOLDER / "nothing.obj"
        compile_c = ["cc", "-target", "x86_64-windows-gnu", "-c", "-x", "c", os.devnull]
        subprocess.run([*zig, *compile_c, "-o", nothing], check=True)
        link = ["lld-link", "-dll", "-noentry", "-export:ProcessPrng=advapi32.SystemFunction036"]
        subprocess.run([*zig, *link, nothing, f"-out:{library}"], check=True)


if __name__ == "__main__":  # as that Python itself, with pipes for its streams
    with running() as python:
        sys.exit(subprocess.run(["wine", python, *sys.argv[1:]], env=variables()).returncode)
