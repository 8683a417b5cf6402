"""Commands that are killed, or whose reader leaves."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

# Dies when the first file is written but not yet named.
KILLED_WHILE_WRITING = """
import os, pathlib, signal
from gptkern._cli import main
os.replace = pathlib.Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


@pytest.fixture
def job(run_cli, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").symlink_to(tiny_folder)
    Path("in.jsonl").write_text(f'{{"text": "The cat", "rest": "{"x" * 999}"}}\n' * 500)
    assert run_cli("corpus", "in.jsonl", "-o", "scores", "--model=model").code == 0
    Path("out").mkdir()


@pytest.mark.parametrize(
    "command",
    [
        "surprisal in.jsonl --column=text --model=model -o out/words.csv",
        "filter scores -o out/kept.jsonl",
        "convert model out",
    ],
    ids=lambda command: command.split()[0],
)
def test_a_killed_command_leaves_no_file_under_its_final_name(job, run_cli, command):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, *command.split()])
    assert killed.returncode == -signal.SIGKILL
    assert {path.name[0] for path in Path("out").iterdir()} == {"."}
    assert run_cli(*command.split()).code == 0


@pytest.mark.parametrize(
    "command",
    [
        "filter scores -o-",
        f"score {'x' * 20_000} --model=model",
        f"score {'x' * 5000} --json --model=model",
    ],
    ids=["filter", "score", "json"],
)
def test_output_piped_into_head_is_a_quiet_exit(job, command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "gptkern", *command.split()], **pipes) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
