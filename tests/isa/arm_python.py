"""Debian's Python for 64-bit Arm, unpacked into a folder. It installs nothing on this machine."""

import compileall
import shlex
import subprocess
import sys
from pathlib import Path

import tomllib


def unpack_debian_packages(folder):
    state = folder / "apt"
    for name in ("lists", "archives"):
        (state / name / "partial").mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "APT::Sandbox::User": "root",
        "Acquire::Retries": 3,
        "Dir::Cache": state,
        "Dir::Cache::archives": state / "archives",
        "Dir::State::lists": state / "lists",
        "Dir::State::status": state / "status",
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    subprocess.run([*apt, "update"], check=False)  # a source that we do not need may be down
    download = ["install", "--download-only", "--no-install-recommends"]
    subprocess.run([*apt, *download, "python3", "libpython3-dev", "libstdc++6"], check=True)
    for package in (state / "archives").glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder / "root"], check=True)


class ArmPython:
    """`launcher` runs it under qemu, on the processor that QEMU_CPU names."""

    def __init__(self, folder):
        self.folder = folder
        self.launcher = folder / "python"
        self.prefix = folder / "root/usr"

    @property
    def version(self):
        return (self.prefix / "bin/python3").resolve().name.removeprefix("python")

    def fetch(self):
        """Brings the interpreter, its headers, pytest and gptkern's dependencies, once."""
        if not self.launcher.exists():
            unpack_debian_packages(self.folder)
            compileall.compile_dir(self.prefix / "lib", quiet=2)  # far slower under qemu
            self.install_wheels()
            self.write_launcher()

    def install_wheels(self):
        project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
        options = [
            *("--quiet", "--upgrade", "--no-warn-conflicts", "--only-binary=:all:"),
            *(f"--platform=manylinux{glibc}_aarch64" for glibc in ("_2_28", "_2_27", "2014")),
            f"--python-version={self.version}",
            f"--target={self.prefix}/lib/python3/dist-packages",
        ]
        wanted = [*project["project"]["dependencies"], "hypothesis", "pytest"]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *wanted], check=True)

    def write_launcher(self):
        # With -0, sys.executable is the launcher, so that tests can start processes of their own.
        command = [
            *("env", f"PYTHONHOME={self.prefix}", "qemu-aarch64", "-L", self.prefix.parent),
            *("-0", self.launcher, self.prefix / "bin/python3"),
        ]
        self.launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        self.launcher.chmod(0o755)
