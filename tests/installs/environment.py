"""A new virtual environment, whose commands run outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import tomllib

CHECKOUT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
RELEASE = PROJECT["tool"]["cibuildwheel"]
SENTENCE = " forward.\n\nThe first step is to understand the importance of your work"


def expect(condition: object, problem: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {problem}")


def install_debian(*packages: str) -> None:
    apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]
    subprocess.run([*apt, "update"], check=False)  # a source that we do not need may be down
    subprocess.run([*apt, "install", "--no-install-recommends", *packages], check=True)


def with_release_tests(package: Path) -> list[str]:
    return [f"{package}[{','.join(RELEASE['test-extras'])}]", *RELEASE["test-requires"]]


class Environment:
    def __init__(self, folder: Path, python: str = sys.executable) -> None:
        self.folder = folder
        self.python = folder / "bin/python"
        subprocess.run([python, "-m", "venv", folder], check=True)

    def run(self, *command: str | Path) -> str:
        variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "CI")}
        variables["PATH"] = f"{self.folder / 'bin'}{os.pathsep}{variables['PATH']}"
        done = subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True
        )
        expect(done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}")
        return done.stdout

    def install(self, *requirements: str | Path) -> None:
        self.run(self.python, "-m", "pip", "install", "--no-compile", *requirements)

    def check_sentence(self) -> None:
        packages = self.run(self.python, "-m", "pip", "list", "--format=freeze").split()
        expect(not any(line.startswith("torch==") for line in packages), "PyTorch came with it")
        command = self.folder / "bin/gptkern"
        text = self.run(command, "generate", "Every effort moves you", "-n", "15")
        expect(text.rstrip("\n").endswith(SENTENCE), f"it generated {text!r}")

    def run_release_tests(self) -> str:
        """Runs the tests that cibuildwheel would, and returns pytest's last line."""
        for source in RELEASE["test-sources"]:
            subprocess.run(["cp", "-r", CHECKOUT / source, self.folder], check=True)
        return self.run("sh", "-c", RELEASE["test-command"]).splitlines()[-1]
