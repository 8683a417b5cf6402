"""The test builds. Each has CUDA off and warnings as errors, and is importable from `packages`."""

import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from arm_python import ArmPython

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[1]
JOBS = min(4, len(os.sched_getaffinity(0)))  # each run may hold a copy of GPT-2

MODELLED = ["avx2_vnni", "avx512", "avx512_vnni", "avx512_bf16", "avx512_paired"]
ARM_PYTHON = ArmPython(CHECKOUT / "build/arm-python")


def build_folder(name):
    """As deep as the installed build's, so that ccache sees the same paths and shares objects."""
    return CHECKOUT / f"build/isa-{name}"


def packages(name):
    return build_folder(name) / "packages"


def compile_engine(name, **settings):
    folder, target = build_folder(name), packages(name)
    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_PROJECT_INCLUDE": HERE / "unity.cmake",
        "CMAKE_PROJECT_gptkern_INCLUDE": HERE / "quick_bindings.cmake",
        "GPTKERN_CUDA": "OFF",
        "GPTKERN_WERROR": "ON",
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pybind11.get_cmake_dir(),
    } | settings
    definitions = [f"-D{setting}={value}" for setting, value in settings.items()]
    configure = ["cmake", "-S", CHECKOUT, "-B", folder, "-GNinja", "--log-level=WARNING"]
    subprocess.run([*configure, *definitions], check=True)
    subprocess.run(["ninja", "--quiet", "-C", folder, f"-j{JOBS}"], check=True)

    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(CHECKOUT / "python", target, ignore=shutil.ignore_patterns("*.so"))
    compileall.compile_dir(target, quiet=1)
    (engine,) = folder.glob("_engine*.so")
    shutil.copy(engine, target / "gptkern/_engine.so")  # a name that any processor's Python takes


def build_models():
    compile_engine(
        "models",
        CMAKE_CXX_COMPILER="g++",  # ccache tells it from c++
        CMAKE_PROJECT_INCLUDE=HERE / "models/models.cmake",  # ccache has its files one by one
        GPTKERN_ISAS=";".join(MODELLED),
    )


def build_clang():
    compile_engine("clang", CMAKE_CXX_COMPILER="clang++")


def build_arm():
    ARM_PYTHON.fetch()
    include = ARM_PYTHON.prefix / "include"
    compile_engine(
        "arm",
        CMAKE_SYSTEM_NAME="Linux",
        CMAKE_SYSTEM_PROCESSOR="aarch64",
        CMAKE_CXX_COMPILER="aarch64-linux-gnu-g++",
        CMAKE_CXX_FLAGS=f"-idirafter {include}",  # where Debian keeps pyconfig.h
        Python_EXECUTABLE=ARM_PYTHON.launcher,
        Python_INCLUDE_DIR=include / f"python{ARM_PYTHON.version}",
    )


BUILDS = {"arm": build_arm, "models": build_models, "clang": build_clang}
