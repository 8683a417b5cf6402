"""The build's choice of compiler on other systems, with scripts that stand in for the compilers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
ADVICE = "winget install LLVM.LLVM"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="imitates Windows from Linux")

# CMake tells compilers apart by the macros that they define.
MICROSOFT = "-D_MSC_VER=1940 -D_M_X64"
CLANG = f"{MICROSOFT} -D__clang__ -D__clang_major__=20 -D__clang_minor__=0 -D__clang_patchlevel__=0"
MACROS = {
    "cl": f"{MICROSOFT} -U__GNUC__ -U__GNUG__ -U__clang__",
    "g++": "-U__clang__ -D__MINGW32__",
    "clang-cl": CLANG,
    "clang++": CLANG,
}
# What a stand-in does with the trial of its library: it writes an empty output.
ACCEPT = 'while [ "$1" != -o ]; do shift; done; touch "$2"; exit'


@pytest.fixture
def cmake(need_program, tmp_path):
    program = need_program("cmake", os.defpath)

    def run(*arguments, **variables):
        environment = {"PATH": os.defpath, **variables}
        return subprocess.run(
            [program, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


@pytest.fixture
def configure(cmake, tmp_path):
    """Configures the real CMakeLists.txt, always in the same folder."""
    if not shutil.which("c++", path=os.defpath) or not shutil.which("make", path=os.defpath):
        pytest.skip("needs a compiler and make")

    def run(name, system="Windows", library=ACCEPT):
        compiler = tmp_path / name
        compiler.write_text(f"""#!/bin/sh
            case "$0 $1" in *cl\\ -\\?) exit ;; esac  # only MSVC's options include this one
            case "$*" in *library_probe*) {library} ;; esac
            exec c++ -w {"-D_WIN32" * (system == "Windows")} {MACROS.get(name, "")} "$@"
        """)
        compiler.chmod(0o755)
        settings = [f"-DCMAKE_SYSTEM_NAME={system}", "-DCMAKE_CXX_COMPILER_FORCED=ON"]
        return cmake("-S", CHECKOUT, "-B", "build", *settings, CXX=str(compiler))

    return run


@pytest.mark.parametrize(
    ("name", "problem"), [("cl", "is MSVC's"), ("g++", "is GNU's"), ("clang-cl", "is clang-cl")]
)
def test_another_compiler_is_refused_at_once(name, problem, configure):
    done = configure(name)
    assert done.returncode != 0
    assert problem in done.stderr and ADVICE in done.stderr
    assert "pthread" not in done.stdout.lower()  # the first thing that the build looks for


def test_a_refused_compiler_is_not_kept(configure):
    configure("cl")
    done = configure("clang++")
    assert "identification is Clang 20" in done.stdout
    assert "pthread" in done.stdout.lower() and ADVICE not in done.stderr


def test_the_resource_compiler_is_the_one_beside_clang(configure, tmp_path):
    (tmp_path / "llvm-rc").touch(0o755)
    configure("clang++")
    cache = (tmp_path / "build/CMakeCache.txt").read_text()
    assert f"CMAKE_RC_COMPILER:FILEPATH={tmp_path / 'llvm-rc'}\n" in cache


@pytest.mark.parametrize(
    ("system", "name", "advice"),
    [("Darwin", "c++", "Xcode 15"), ("Linux", "c++", "GCC 12"), ("Windows", "clang++", ADVICE)],
)
def test_an_unfit_library_stops_the_build_at_once(system, name, advice, configure):
    complaint = "error: no member named ranges"
    done = configure(name, system, library=f"echo {complaint} >&2; exit 1")
    assert done.returncode != 0 and "pthread" not in done.stdout.lower()
    assert complaint in done.stderr and advice in done.stderr


def test_the_probe_fails_on_a_library_without_ranges(configure):
    done = configure("c++", "Linux", library='exec c++ "$@" -std=c++17')
    assert "ranges" in done.stderr and "GCC 12" in done.stderr


@pytest.fixture
def choose(cmake, tmp_path):
    (tmp_path / "choose.cmake").write_text(f"""
        set(CMAKE_HOST_WIN32 ON)
        include("{CHECKOUT}/csrc/system/compiler.cmake")
        choose_compiler()
        message("[${{CMAKE_CXX_COMPILER}}]")
    """)
    return lambda **variables: cmake("-P", "choose.cmake", PATH="", **variables)


@pytest.mark.parametrize(
    ("variable", "folder"), [("ProgramFiles", "LLVM/bin"), ("VCINSTALLDIR", "Tools/Llvm/x64/bin")]
)
def test_clang_is_found_where_its_installers_put_it(variable, folder, choose, tmp_path):
    clang = tmp_path / "Program Files" / folder / "clang++"
    clang.parent.mkdir(parents=True)
    clang.touch(0o755)
    assert choose(**{variable: str(tmp_path / "Program Files")}).stderr.strip() == f"[{clang}]"


def test_without_clang_the_build_says_what_to_install(choose):
    done = choose()
    assert done.returncode != 0 and ADVICE in done.stderr


def test_the_users_own_choice_stands(choose):
    assert choose(CXX="own-clang++").stderr.strip() == "[]"
