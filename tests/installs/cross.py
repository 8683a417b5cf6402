"""Builds a wheel for another system with Zig, which holds Clang and each system's headers."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from environment import CHECKOUT, expect
from wine_python import windows_python

WORK = CHECKOUT / "build/wheels"
sys.path.append(str(CHECKOUT / "tests/isa"))

from builds import ARM_PYTHON  # noqa: E402


def own_python() -> dict[str, Path]:
    return {"Python_INCLUDE_DIR": Path(sysconfig.get_path("include"))}


def arm_python() -> dict[str, Path]:
    ARM_PYTHON.fetch()
    include = ARM_PYTHON.prefix / "include"
    # Debian keeps each processor's pyconfig.h in a folder beside the other headers.
    return {
        "Python_INCLUDE_DIR": include / "python3.11",
        "CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES": include,
    }


def wine_python() -> dict[str, Path]:
    prefix = windows_python()
    return {
        "Python_INCLUDE_DIR": prefix / "include",
        "Python_LIBRARY": prefix / "libs/python311.lib",
    }


def mac_python() -> dict[str, Path]:
    prefix = WORK / "macos-python"
    include = prefix / "include/python3.11"
    if not (include / "pyconfig.h").exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--no-deps", "--prefix", prefix]
        package = ["--platform=osx-arm64", "--channel=conda-forge", "python=3.11"]
        subprocess.run([*create, *package], check=True)
    return {"Python_INCLUDE_DIR": include}


@dataclass
class Target:
    triple: str
    system: str
    platform_tag: str
    engine: str
    python: Callable[[], dict[str, Path]]


# Left alone, Zig would turn -O3 into -O2 and keep a register for the frame. It builds its C++
# library anew for each set of the first three flags, so CMake's own trials get them too.
FLAGS = "-O3 -fPIC -s -Xclang -O3 -fomit-frame-pointer"

TARGETS = {
    "linux": Target(
        "x86_64-linux-gnu.2.28",
        "Linux",
        "linux_x86_64",
        "_engine.cpython-311-x86_64-linux-gnu.so",
        own_python,
    ),
    "arm": Target(
        "aarch64-linux-gnu.2.28",
        "Linux",
        "linux_aarch64",
        "_engine.cpython-311-aarch64-linux-gnu.so",
        arm_python,
    ),
    "windows": Target(
        "x86_64-windows-gnu", "Windows", "win_amd64", "_engine.cp311-win_amd64.pyd", wine_python
    ),
    "macos": Target(
        "aarch64-macos.11.0",
        "Darwin",
        "macosx_11_0_arm64",
        "_engine.cpython-311-darwin.so",
        mac_python,
    ),
}


def zig_program(path: Path, *arguments: str) -> Path:
    """CMake wants each tool as one file. Zig spells -march its own way, and has no -bundle."""
    zig = shlex.join([str(files("ziglang") / "zig"), *arguments])
    path.write_text(
        "#!/bin/bash\n"
        'set -- "${@/#-march=armv8.2-a+/-mcpu=baseline+v8_2a+}"\n'
        'set -- "${@/#-bundle/-shared}"\n'
        f'exec {zig} "$@"\n'
    )
    path.chmod(0o755)
    return path


def build_wheel(name: str) -> Path:
    """Rebuilds what has changed, in build/wheels/NAME."""
    target, folder = TARGETS[name], WORK / name
    folder.mkdir(parents=True, exist_ok=True)
    settings = {
        "CMAKE_SYSTEM_NAME": target.system,
        "CMAKE_SYSTEM_PROCESSOR": target.triple.partition("-")[0],
        "CMAKE_CXX_COMPILER": zig_program(folder / "c++", "c++", "-target", target.triple),
        "CMAKE_AR": zig_program(folder / "ar", "ar"),
        "CMAKE_RANLIB": zig_program(folder / "ranlib", "ranlib"),
        "CMAKE_CXX_COMPILER_LAUNCHER": "",  # Zig has a cache of its own
        "CMAKE_CXX_FLAGS": FLAGS,
        "CMAKE_PROJECT_INCLUDE": CHECKOUT / "tests/isa/unity.cmake",
        "CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
        "CMAKE_STRIP": "true",  # Zig has stripped it, and this machine's strip could not
        "GPTKERN_CUDA": "OFF",
        "GPTKERN_WERROR": "ON",
        "PYBIND11_USE_CROSSCOMPILING": "ON",
        "PYTHON_IS_DEBUG": "OFF",
        "PYTHON_MODULE_DEBUG_POSTFIX": "",
        "PYTHON_MODULE_EXTENSION": target.engine.removeprefix("_engine"),
        **target.python(),
    }
    if target.system == "Linux":
        # Or it could call another module's copy of pybind11, built on another C++ library.
        settings["CMAKE_MODULE_LINKER_FLAGS"] = "-Wl,-Bsymbolic"
    options = [
        f"-Cbuild-dir={folder / 'cmake'}",
        f"-Cwheel.tags=cp311-cp311-{target.platform_tag}",
        f"-Cbuild.tool-args=-j{len(os.sched_getaffinity(0))}",
        *(f"-Ccmake.define.{setting}={value}" for setting, value in settings.items()),
    ]
    shutil.rmtree(out := folder / "out", ignore_errors=True)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", out]
    subprocess.run([*build, *options, CHECKOUT], check=True)
    (wheel,) = out.glob("*.whl")
    return as_manylinux(wheel) if target.system == "Linux" else wheel


def as_manylinux(wheel: Path) -> Path:
    """auditwheel gives it the tag of the oldest glibc that it can run on."""
    repair = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", wheel.parent]
    subprocess.run([*repair, wheel], check=True)
    (tagged,) = wheel.parent.glob("*manylinux*.whl")
    glibc = min(map(int, re.findall(r"manylinux_2_(\d+)", tagged.name)))
    expect(glibc <= 28, f"{tagged.name} needs a glibc later than 2.28")
    return tagged
