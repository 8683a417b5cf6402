"""Builds CPU wheels for Python 3.11 into dist/, and tests each as far as Linux can.

    python tests/installs/wheels.py                    linux, arm, windows and macos
    python tests/installs/wheels.py windows --short    as in CI

It needs Python 3.11, micromamba and root on x86-64 Debian 12. It installs Debian's QEMU and Wine,
and keeps all else that it fetches under build/. A first run takes long, since Zig builds its C++
library for each system.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from contents import check_wheel
from environment import CHECKOUT, Environment, expect

HERE = Path(__file__).resolve().parent
TOOLS = CHECKOUT / "build/wheels/tools"
NAMES = ("linux", "arm", "windows", "macos")


def restart_with_tools(linux_python: str) -> None:
    python = TOOLS / "bin/python"
    if not (TOOLS / "bin/pip").exists():
        venv.create(TOOLS, with_pip=True, symlinks=True)
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*install, "-r", HERE / "wheel_tools.txt"], check=True)
    os.environ["PATH"] = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    os.execv(python, [python, *sys.argv, "--linux-python", linux_python])


def build_and_test(names: list[str], short: bool, linux_python: str | Path) -> None:
    # These import the tools.
    import cross
    import wheel_checks

    (CHECKOUT / "dist").mkdir(exist_ok=True)
    outcomes = []
    with tempfile.TemporaryDirectory() as work:
        for name in names:
            wheel = cross.build_wheel(name)
            check_wheel(wheel)
            if name == "linux":
                environment = Environment(Path(work, name))
                outcome = wheel_checks.natively(wheel, environment)
                linux_python = environment.python
            elif name == "arm":
                outcome = wheel_checks.under_qemu(wheel, Path(work, name))
            elif name == "windows":
                outcome = wheel_checks.under_wine(wheel, short, linux_python)
            else:
                outcome = wheel_checks.without_running(wheel, Path(work, name))
            shutil.copy(wheel, CHECKOUT / "dist")
            outcomes.append(f"dist/{wheel.name}: {wheel.stat().st_size:,} bytes\n    {outcome}")
    print(*outcomes, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}; the default is all")
    parser.add_argument("--short", action="store_true", help="run only a few tests under Wine")
    parser.add_argument(
        "--linux-python",
        default=sys.executable,
        help="one with gptkern, to compare Windows with if the linux wheel is not being built",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"{', '.join(unknown)}: the names are {', '.join(NAMES)}")
    expect(sys.version_info[:2] == (3, 11), "this needs Python 3.11, whose headers it builds with")
    expect(shutil.which("micromamba"), "this needs micromamba, to fetch other systems' Pythons")
    if Path(sys.prefix) != TOOLS:
        restart_with_tools(arguments.linux_python)
    names = [name for name in NAMES if name in (arguments.names or NAMES)]
    build_and_test(names, arguments.short, arguments.linux_python)


if __name__ == "__main__":
    main()
