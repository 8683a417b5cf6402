"""Commands that are killed, run out of room, or lose a standard stream."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

KILL = 9  # SIGKILL, and on Windows the status of a process that os.kill has ended
HANG_UP = signal.SIGBREAK if sys.platform == "win32" else signal.SIGHUP
# Dies when the first file is written but not yet named.
KILLED_WHILE_WRITING = f"""
import os, signal, sys
from gptkern._tools.main import main
from gptkern._base.system import system
signal.signal({HANG_UP:d}, signal.SIG_DFL)  # which nohup would have changed
number = int(sys.argv[1])
if number == {KILL}:
    system.replace = lambda *_: os.kill(os.getpid(), number)
else:
    system.replace = lambda *_: signal.raise_signal(number)
main(sys.argv[2:])
"""
SURPRISAL = "surprisal in.jsonl --column=text --model=model"

posix_streams = pytest.mark.skipif(
    sys.platform == "win32", reason="needs /dev/stdout or preexec_fn"
)


def gptkern(command, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.run([sys.executable, "-m", "gptkern", *command.split()], **options)


def killed(number, command):
    script = [sys.executable, "-c", KILLED_WHILE_WRITING, f"{number:d}", *command.split()]
    on_windows = KILL if number == KILL else 3  # the C library's status for any signal
    assert subprocess.run(script).returncode == (on_windows if sys.platform == "win32" else -number)


@pytest.fixture
def job(run_cli, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_folder, "model")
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
    killed(KILL, command)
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


@pytest.mark.parametrize(
    ("number", "command"),
    [
        (signal.SIGTERM, "convert model out"),
        (signal.SIGTERM, "filter scores -o out/kept.jsonl"),
        (HANG_UP, f"{SURPRISAL} -o out/words.csv"),
    ],
)
def test_a_command_that_is_told_to_end_removes_its_drafts(job, number, command):
    killed(number, command)
    assert os.listdir("out") == []


@pytest.fixture
def unread_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize("fate", [pytest.param("closed", marks=posix_streams), "unread"])
@pytest.mark.parametrize("command", [SURPRISAL, "filter scores -o-", "filter absent -o-"])
def test_a_dead_standard_error_changes_no_result(job, run_cli, unread_pipe, command, fate):
    expected = run_cli(*command.split())
    assert expected.err
    close = (lambda: os.close(2)) if fate == "closed" else None
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    done = gptkern(command, stderr=unread_pipe, preexec_fn=close, env=buffered)
    assert done.returncode == expected.code
    assert done.stdout.splitlines() == expected.out.splitlines()


@pytest.mark.parametrize("output", ["-", pytest.param("/dev/stdout", marks=posix_streams)])
def test_a_reader_that_leaves_costs_no_other_output(job, unread_pipe, output):
    done = gptkern(f"filter scores -o {output} --plot out/kept.svg", stdout=unread_pipe)
    assert (done.returncode, os.listdir("out")) == (0, ["kept.svg"])
    assert "kept" not in done.stderr


def test_any_other_broken_pipe_is_an_error(run_cli, monkeypatch):
    def lose_connection():
        raise BrokenPipeError("the connection is lost")

    monkeypatch.setattr("gptkern.info", lose_connection)
    assert run_cli("info") == (1, "", "gptkern: error: the connection is lost\n")


@posix_streams
def test_standard_output_by_name_is_appended_to(job):
    Path("all.jsonl").write_text("earlier\n")
    with open("all.jsonl", "a") as file:
        assert gptkern("filter scores -o /dev/stdout", stdout=file).returncode == 0
    assert Path("all.jsonl").read_text() == "earlier\n" + Path("in.jsonl").read_text()


def test_filter_does_not_append_to_its_own_input(job):
    before = Path("in.jsonl").read_bytes()
    with open("in.jsonl", "a") as file:
        assert "would overwrite an input" in gptkern("filter scores -o-", stdout=file).stderr
    assert Path("in.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"{SURPRISAL} -o", "out/words.xlsx"),
        ("filter scores -o", "out/kept.jsonl.gz"),
        ("convert model", "out"),
    ],
)
def test_a_write_without_room_is_one_line_that_names_the_file(job, need, command, name):
    need("openpyxl")
    resource = pytest.importorskip("resource", reason="only POSIX can cap the size of files")

    def cap_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    no_bytecode = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # which would be cut short
    done = gptkern(f"{command} {name}", preexec_fn=cap_files, env=no_bytecode)
    *notes, last = done.stderr.splitlines()
    assert done.returncode == 1 and all("500 texts" in note for note in notes)
    named = "out/vocab.json" if name == "out" else name
    assert last.startswith(f"gptkern: error: cannot write {named}: ")
    assert os.listdir("out") == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs a device that is always full")
@pytest.mark.parametrize(
    ("command", "name"),
    [(f"{SURPRISAL} -o full.xlsx", "full.xlsx"), ("--help", "standard output")],
)
def test_a_full_disk_is_named(job, need, command, name):
    need("openpyxl")
    Path("full.xlsx").symlink_to("/dev/full")
    with open("/dev/full", "w") as full:
        done = gptkern(command, stdout=full)
    assert done.returncode == 1
    assert done.stderr.endswith(f"gptkern: error: cannot write {name}: No space left on device\n")
