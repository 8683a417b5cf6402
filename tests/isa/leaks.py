"""Finds the ways in which one instruction set's code could run on a processor that lacks it."""

import subprocess


def read(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def leaks_in(path, isa):
    # Of a function that several objects define, the linker keeps any one copy for all callers.
    for line in read("nm", "--demangle", "--defined-only", "--extern-only", path).splitlines():
        _, kind, name = line.split(maxsplit=2)
        if kind in "TWi" and f"gptkern::cpu::{isa}::" not in name:
            yield f"{path} defines {name}, outside its own namespace"
    if ".init_array" in read("readelf", "--sections", "--wide", path):
        yield f"{path} has an initialiser, which runs at import on every processor"


def find_leaks(build):
    """Checks the kernels' object files in one of CMake's build folders."""
    folders = sorted(build.glob("csrc/cpu/CMakeFiles/kernels_*.dir"))
    objects = [(path, folder.stem) for folder in folders for path in folder.rglob("*.o")]
    if not objects:
        return [f"{build} holds no compiled kernels"]
    return [leak for path, name in objects for leak in leaks_in(path, name.partition("_")[2])]
