"""Installs gptkern as users do, each time into a new environment, and runs it there.

    python tests/installs/run.py                  a wheel, the sdist that made it, and git's HEAD
    python tests/installs/run.py --python PATH    the sdist on that Python, with a wheel's tests
    python tests/installs/run.py --python PATH --lowest    ... and the oldest dependencies allowed

It needs Linux and the packages of .ci/tools.txt, and leaves the sdist in dist/.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pybind11
from contents import check_sdist, check_wheel, git
from environment import CHECKOUT, PROJECT, RELEASE, Environment, expect, with_release_tests

HERE = Path(__file__).resolve().parent


def tool(*arguments: str | Path) -> None:
    done = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True)
    expect(done.returncode == 0, f"{arguments}\n{done.stdout}{done.stderr}")


def build_sdist(work: Path) -> Path:
    tool("build", "--sdist", "--outdir", work, CHECKOUT)
    (sdist,) = work.glob("*.tar.gz")
    check_sdist(sdist)
    return sdist


def build_wheel(sdist: Path, work: Path) -> Path:
    tool("pip", "wheel", "--no-deps", "--no-cache-dir", "--wheel-dir", work / "plain", sdist)
    tool("auditwheel", "repair", "--wheel-dir", work, *(work / "plain").glob("*.whl"))
    (wheel,) = work.glob("*manylinux*.whl")
    check_wheel(wheel)
    return wheel


def check_types(environment: Environment) -> None:
    environment.install("--constraint", CHECKOUT / ".ci/tools.txt", "mypy")
    shutil.copy(HERE / "typed_user.py", environment.folder)
    environment.run(environment.python, "-m", "mypy", "--strict", "typed_user.py")
    environment.run("stubtest", "--allowlist", HERE / "stubtest.allow", "gptkern._engine")


def check_training(environment: Environment) -> None:
    """The README's two commands, on a text that GPT-2 can learn in a few steps."""
    readme = (CHECKOUT / "README.md").read_text("utf-8").splitlines()
    first = next(n for n, line in enumerate(readme) if line.startswith("gptkern train"))
    (environment.folder / "book.txt").write_text("It was a green teapot.\n" * 4)
    text = environment.run("sh", "-ec", "\n".join(readme[first : first + 2]))
    expect("It was a green teapot." in text, f"after training, it generated {text!r}")


def three_installs(work: Path) -> None:
    # pip's own copy has a new path for each build, which would defeat ccache.
    os.environ["SKBUILD_CMAKE_DEFINE"] += f";pybind11_DIR={pybind11.get_cmake_dir()}"
    sdist = build_sdist(work)
    wheel = build_wheel(sdist, work)
    (CHECKOUT / "dist").mkdir(exist_ok=True)
    shutil.copy(sdist, CHECKOUT / "dist")
    for package in (sdist, wheel):
        print(f"{package.name}: {package.stat().st_size:,} bytes", flush=True)
    url = f"git+{CHECKOUT.as_uri()}@{git('rev-parse', 'HEAD')[0]}"
    for name, source in {"wheel": wheel, "sdist": sdist, "git": url}.items():
        environment = Environment(work / name)
        environment.install(source)
        environment.check_sentence()
        if name == "wheel":
            check_training(environment)
            check_types(environment)
        print(f"The {name} install works.", flush=True)


def oldest(requirements: list[str]) -> list[str]:
    return [requirement.replace(">=", "==", 1) for requirement in requirements]


def on_another_python(work: Path, python: str, lowest: bool) -> None:
    wanted = with_release_tests(build_sdist(work))
    environment = Environment(work / "python", python)
    if lowest:
        environment.install(*oldest(PROJECT["build-system"]["requires"]))
        wanted += ["--no-build-isolation", *oldest(PROJECT["project"]["dependencies"])]
        for extra in RELEASE["test-extras"]:
            wanted += oldest(PROJECT["project"]["optional-dependencies"][extra])
    environment.install(*wanted)
    environment.check_sentence()
    outcome = environment.run_release_tests()
    print(environment.run(environment.python, "--version").strip(), outcome, sep=": ")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--python")
    parser.add_argument("--lowest", action="store_true")
    arguments = parser.parse_args()
    if arguments.lowest and not arguments.python:
        parser.error("--lowest needs --python")
    with tempfile.TemporaryDirectory() as work:
        # pip unpacks each source into a new folder, which ccache then sees past.
        os.environ.update(TMPDIR=work, CCACHE_BASEDIR=work)
        os.environ["SKBUILD_CMAKE_DEFINE"] = "GPTKERN_CUDA=OFF;GPTKERN_WERROR=ON"
        if arguments.python:
            on_another_python(Path(work), arguments.python, arguments.lowest)
        else:
            three_installs(Path(work))


if __name__ == "__main__":
    main()
