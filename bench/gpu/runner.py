"""Runs commands, each with a log and a deadline, so that a hung kernel costs one stage."""

import os
import signal
import subprocess
import tempfile
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from bench.report import progress
from bench.tables import Figure, Row
from bench.worker import CHECKOUT


@dataclass
class Runner:
    archive: Path  # a zip file, which gets each step's log as the step ends
    environment: dict[str, str]
    rows: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        zipfile.ZipFile(self.archive, "w").close()

    @property
    def all_passed(self) -> bool:
        return all(row["Result"] == "passed" for row in self.rows)

    def run(self, name: str, deadline: float, *command: str | Path) -> list[str]:
        """Records how the command went, and returns the lines that it printed."""
        progress(f"Running: {name}")
        start = time.monotonic()
        with tempfile.TemporaryFile() as log:
            try:
                result = self._wait(command, log, deadline - start)
            finally:
                log.seek(0)
                printed = log.read()
                with zipfile.ZipFile(self.archive, "a", zipfile.ZIP_DEFLATED) as archive:
                    archive.writestr(f"{name}.log", printed)
        lines = printed.decode(errors="replace").splitlines()
        self.rows.append(
            {
                "Step": name,
                "Result": result,
                "Seconds": Figure(time.monotonic() - start),
                "Last line": "" if not lines or lines[-1].startswith("{") else lines[-1][:200],
            }
        )
        return lines

    def _wait(self, command: tuple[str | Path, ...], log: IO[bytes], seconds: float) -> str:
        try:
            process = subprocess.Popen(
                command,
                cwd=CHECKOUT,
                env=self.environment,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except FileNotFoundError:
            return f"FAILED: {command[0]} is not installed"
        try:
            return "passed" if process.wait(seconds) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            return "FAILED: out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
