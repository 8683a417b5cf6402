"""What the sdist and the wheels must hold: the files that git has, and nothing else."""

import subprocess
import tarfile
import zipfile
from pathlib import Path

from environment import CHECKOUT, expect

LARGEST_WHEEL = 5_000_000


def git(*arguments: str) -> list[str]:
    return subprocess.check_output(["git", *arguments], cwd=CHECKOUT, text=True).splitlines()


def check_sdist(sdist: Path) -> None:
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    wanted = {"PKG-INFO", *(name for name in git("ls-files") if not name.startswith("."))}
    expect(held == wanted, f"the sdist and git differ in {sorted(held ^ wanted)}")


def check_wheel(wheel: Path) -> None:
    expect(wheel.stat().st_size < LARGEST_WHEEL, f"the wheel has {wheel.stat().st_size} bytes")
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if not name.endswith("/")}
    engines = {name for name in held if name.startswith("gptkern/_engine.cp")}
    expect(len(engines) == 1, f"the wheel's engines are {sorted(engines)}")
    held = {name for name in held - engines if ".dist-info/" not in name}
    wanted = {name.removeprefix("python/") for name in git("ls-files", "python")}
    wanted |= {"gptkern/_engine.pyi", "gptkern/py.typed"}
    expect(held == wanted, f"the wheel and python/ differ in {sorted(held ^ wanted)}")
