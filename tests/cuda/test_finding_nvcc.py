"""The build's search for nvcc, shown scripts that answer as an unfit one does."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FIND_NVCC = Path(__file__).parents[2] / "csrc/cuda/find_nvcc.cmake"
REFUSAL = 'host_config.h:143:2: error: #error -- unsupported GNU version; see "the guide"'

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the scripts need sh")


@pytest.fixture
def find_nvcc(need_program, tmp_path):
    """Returns the obstacle, and nvcc and its host compiler as CMake would be given them."""
    cmake = need_program("cmake", os.defpath)
    (tmp_path / "find.cmake").write_text(f"""
        cmake_minimum_required(VERSION 3.24)
        unset(APPLE)
        set(${{system}} ON)
        set(CMAKE_CXX_COMPILER /own/c++)
        include("{FIND_NVCC}")
        find_nvcc(${{choice}})
        file(WRITE architectures "${{cuda_architectures}}")
        message("${{cuda_obstacle}}|${{CMAKE_CUDA_COMPILER}}|${{CMAKE_CUDA_HOST_COMPILER}}")
    """)

    def find(version=None, compiles=True, cached="", choice="AUTO", system="LINUX", **variables):
        if version:
            (tmp_path / "nvcc").write_text(f"""#!/bin/sh
                [ "$1" = --version ] && echo 'Cuda compilation tools, release {version}' && exit
                echo "$@" >arguments
                {"" if compiles else f"echo 'In file included'; echo '{REFUSAL}' >&2; exit 1"}
            """)
            (tmp_path / "nvcc").chmod(0o755)
        settings = [f"-DCMAKE_CUDA_COMPILER={cached}", f"-Dchoice={choice}", f"-Dsystem={system}"]
        command = [cmake, *settings, "-P", "find.cmake"]
        environment = {"PATH": str(tmp_path), **variables}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stderr.strip().split("|")

    return find


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({}, "nvcc was not found. Put it on the PATH"),
        (
            {"version": "12.4", "CUDACXX": "/absent/nvcc"},
            "CUDACXX names /absent/nvcc, which was not",
        ),
        ({"version": "unknown"}, "did not run as nvcc does"),
        ({"version": "11.8"}, "nvcc is version 11.8. Put nvcc 12.3 or later"),
        ({"version": "12.4", "compiles": False}, f"compile C++20 with /own/c++ ({REFUSAL})"),
        ({"version": "13.0", "choice": "OFF"}, "GPTKERN_CUDA was OFF"),
        ({"version": "13.0", "system": "WIN32"}, "Use Linux, or WSL 2"),
        ({"choice": "OFF", "system": "WIN32"}, "Use Linux, or WSL 2"),  # as in a wheel
        ({"choice": "OFF", "system": "APPLE"}, "macOS has no CUDA"),
    ],
)
def test_an_obstacle_is_named_and_no_compiler_is_kept(given, reason, find_nvcc):
    obstacle, nvcc, host = find_nvcc(**given)
    assert reason in obstacle
    assert (nvcc, host) == ("", "")


@pytest.mark.parametrize("cached", ["", "NOTFOUND"])
@pytest.mark.parametrize("host", [None, "/other/g++"])
def test_a_fit_nvcc_is_tried_on_cpp20_with_the_host_compiler(host, cached, find_nvcc, tmp_path):
    found = find_nvcc("12.10", cached=cached, **({"CUDAHOSTCXX": host} if host else {}))
    assert found == ["", str(tmp_path / "nvcc"), host or "/own/c++"]
    assert f"-ccbin {found[2]} -std=c++20" in (tmp_path / "arguments").read_text()


@pytest.mark.parametrize(("version", "can"), [("12.6", False), ("12.8", True), ("13.0", True)])
def test_blackwell_gets_machine_code_where_nvcc_can_make_it(version, can, find_nvcc, tmp_path):
    find_nvcc(version)
    wanted = "80-real;90a-real;90-virtual" + ";100-real;120-real" * can
    assert (tmp_path / "architectures").read_text() == wanted
