"""Tests of each system's wheel, from Linux. Each returns what it did, or ends the program."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import lief
import wine
from cross import ARM_PYTHON
from environment import CHECKOUT, Environment, expect, install_debian, with_release_tests

# QEMU is slow, so these are the tests whose results depend most on the compiler's code.
ARM_TESTS = [
    *("-m", "not large", "-k", "not cuda"),
    "tests/kernels",
    "tests/engine/test_same_bits.py",
    "tests/engine/test_engine_guards.py",
    "tests/engine/test_engine_logits.py",
    *(f"tests/isa/test_sentence.py::test_the_sentence[{dtype}]" for dtype in ("float32", "int8")),
]
ANY_LIBRARY = -2  # Mach-O's BIND_SPECIAL_DYLIB_FLAT_LOOKUP


def natively(wheel: Path, environment: Environment) -> str:
    environment.install(*with_release_tests(wheel))
    environment.check_sentence()
    return f"On this machine: the known sentence; {environment.run_release_tests()}"


def under_qemu(wheel: Path, folder: Path) -> str:
    if not shutil.which("qemu-aarch64"):
        install_debian("qemu-user")
    variables = os.environ | {"QEMU_CPU": "neoverse-n1", "PYTHONPATH": str(folder)}
    variables["OPENBLAS_NUM_THREADS"] = "1"

    def python(*arguments: str) -> str:
        command = [ARM_PYTHON.launcher, *arguments]
        done = subprocess.run(command, cwd=CHECKOUT, env=variables, capture_output=True, text=True)
        expect(done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}")
        return done.stdout.splitlines()[-1]

    tag = re.search(r"manylinux_2_\d+_aarch64", wheel.name)[0]
    platform = [f"--platform={tag}", "--no-deps", "--target", folder]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *platform, wheel], check=True)
    offered = python("-c", "import gptkern; print(*gptkern.info()['available_isas'])")
    expect(offered == "scalar neon neon_dot", f"the Arm wheel offers {offered}")
    outcome = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *ARM_TESTS)
    return f"Under QEMU, not on Arm hardware: {outcome}"


def under_wine(wheel: Path, short: bool, linux_python: str | Path) -> str:
    wine.check(wheel, not short, linux_python)
    return f"Under Wine, not on Windows: passed the {'short' if short else 'full'} form"


def without_running(wheel: Path, folder: Path) -> str:
    """Checks what macOS's loader would."""
    lief.logging.disable()  # it complains of an empty table of functions, which is allowed
    with zipfile.ZipFile(wheel) as archive:
        engine = lief.parse(archive.extract("gptkern/_engine.cpython-311-darwin.so", folder))
    expect(engine.header.cpu_type == lief.MachO.Header.CPU_TYPE.ARM64, "it is not for Arm")
    expect(engine.build_version.minos[:2] == [11, 0], f"it needs {engine.build_version.minos}")
    expect(engine.has_code_signature, "macOS on Arm loads no library without a signature")
    exported = {symbol.name for symbol in engine.exported_symbols}
    expect("_PyInit__engine" in exported, "Python would not find the module in it")
    libraries = {
        library.name
        for library in engine.libraries
        if library.command != lief.MachO.LoadCommand.TYPE.ID_DYLIB
    }
    expect(libraries == {"/usr/lib/libSystem.B.dylib"}, f"it needs {libraries}")
    # The linker leaves Python's functions to the loader, and would do so with any missing one.
    loose = {one.symbol.name for one in engine.bindings if one.library_ordinal == ANY_LIBRARY}
    expect("_PyErr_Occurred" in loose, "Python's functions are not left to the loader")
    missing = {name for name in loose if not name.startswith(("_Py", "__Py"))}
    expect(not missing, f"nothing defines {sorted(missing)}")
    return "Linked and inspected, but never run: Linux cannot run macOS's programs"
