"""Jobs that meet in one folder, inputs that change under a job, and ids at their limits."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gptkern._tools.corpus import checked_input, finished_job, job, shards
from gptkern._tools.corpus.checked_input import CheckedInput
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.inputs.streams import Stream

LINES = [json.dumps({"id": n, "text": f"The cat sat {n}"}).encode() + b"\n" for n in range(6)]
N_PAIRS = 40
# The two jobs of a pair wait for each other just before they look at their folder.
STARTED_TOGETHER = """
import json, multiprocessing, sys
import filelock
from gptkern._tools.main import main
from gptkern._tools.corpus.job import Job

processes = multiprocessing.get_context("fork")
together, open_job = processes.Barrier(2, timeout=60), Job.open
Job.open = lambda *arguments: (together.wait(), open_job(*arguments))[1]
for pair in range(int(sys.argv[1])):
    common = ["corpus", "a.jsonl", "--part-bytes=100", "--threads=1", f"-o{pair}", "--model"]
    jobs = [processes.Process(target=main, args=[[*common, model]]) for model in sys.argv[2:]]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    print(json.dumps([job.exitcode for job in jobs]), flush=True)
"""
HELD_UNTIL_KILLED = """
from gptkern._tools.main import main
from gptkern._tools.corpus.job import Job
Job.run = lambda *_: print("running", flush=True) or input()
main()
"""


@pytest.fixture
def command(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.jsonl").write_bytes(b"".join(LINES))
    return ["corpus", "a.jsonl", "--part-bytes=100", "-o", "out", "--model", tiny_folder]


def content_of(name):
    return {path.name: path.read_bytes() for path in Path(name).iterdir()}


@pytest.mark.skipif(sys.platform == "win32", reason="it forks 80 jobs")
def test_jobs_started_together_never_mix(
    run_cli, command, tiny_folder, tiny_config, make_weights, write_checkpoint
):
    models = [tiny_folder, write_checkpoint(tiny_config, make_weights(tiny_config, seed=1))]
    for name, model in zip("ab", models, strict=True):
        run_cli(*command, "-o", name, "--model", model)
    script = [sys.executable, "-c", STARTED_TOGETHER, str(N_PAIRS), *models]
    done = subprocess.run(script, capture_output=True, text=True, check=True)
    statuses = [json.loads(line) for line in done.stdout.splitlines()]
    assert [sorted(pair) for pair in statuses] == [[0, 1]] * N_PAIRS
    for pair, status in enumerate(statuses):
        assert content_of(str(pair)) == content_of("ab"[status.index(0)])
    assert done.stderr.count("another job") == N_PAIRS


def test_a_running_job_blocks_the_next_and_a_killed_one_does_not(run_cli, command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HELD_UNTIL_KILLED, *command], **pipes) as first:
        assert first.stdout.readline() == b"running\n"
        second = run_cli(*command)
        first.kill()
    assert second.code == 1 and "another job is running in out" in second.err
    assert run_cli(*command).code == 0


def test_a_job_that_ends_just_before_the_lock_is_taken_is_seen(run_cli, command, monkeypatch):
    run_cli(*command, "-o", "other", "--max-tokens=1")
    locked = job.locked
    monkeypatch.setattr(
        job, "locked", lambda path: locked(shutil.copytree("other", path, dirs_exist_ok=True))
    )
    assert "holds another job" in run_cli(*command).err
    assert content_of("out") == content_of("other")


def test_a_finished_or_foreign_folder_is_not_written_to(run_cli, command):
    run_cli(*command)
    Path("out/.lock").unlink(missing_ok=True)  # on Windows it goes with its job
    assert run_cli(*command).code == 0
    assert run_cli(*command, "--max-tokens=1").code == run_cli(*command, "-o.").code == 1
    assert not list(Path().rglob(".lock"))


@pytest.mark.parametrize("output", ["kept.jsonl", "-"])
@pytest.mark.parametrize(
    "lines",
    [[*LINES[:5], LINES[5].replace(b"cat", b"dog")], LINES[:5], LINES * 2],
    ids=["edited", "cut", "grown"],
)
def test_an_input_that_changes_under_filter_gives_no_output(
    run_cli, command, monkeypatch, output, lines
):
    run_cli(*command)
    locate = finished_job.FinishedJob.locate_inputs

    def locate_then_change(scores):
        found = locate(scores)
        Path("a.jsonl").write_bytes(b"".join(lines))
        return found

    monkeypatch.setattr(finished_job.FinishedJob, "locate_inputs", locate_then_change)
    done = run_cli("filter", "out", "-o", output, "--plot", "kept.svg")
    assert (done.code, done.out) == (1, "") and "a.jsonl has changed" in done.err
    assert sorted(os.listdir()) == ["a.jsonl", "out"]


ANY_LINES = st.lists(st.sampled_from([b"a\n", b"b\n", b"ab\n", b"\n"]), max_size=8)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(ANY_LINES, ANY_LINES, ANY_LINES)
def test_only_scored_lines_are_ever_read(tmp_path_factory, start, old_end, new_end):
    path, scored, read = tmp_path_factory.mktemp("input") / "a", start + old_end, []
    path.write_bytes(b"".join(scored))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checked_input, "_PIECE_BYTES", 4)
        stream = Stream(path, Reader({"format": "jsonl"}), ["text"])
        checked = CheckedInput(stream, shards.surveyed(stream, 7).survey.sha256)
        path.write_bytes(b"".join(start + new_end))
        try:
            read.extend(line for piece in checked.pieces() for line in piece.lines)
        except ValueError:
            assert old_end != new_end and read == scored[: len(read)]
        else:
            assert old_end == new_end and read == scored


def test_a_plot_needs_a_file_of_its_own(run_cli, command):
    assert "a file of its own" in run_cli(*command, "-o", "p.svg", "--plot", "./p.svg").err
    assert run_cli(*command, "--plot", Path("out/p.svg").absolute()).code == 0
    assert "a file of their own" in run_cli("filter", "out", "-o", "p.svg", "--plot=p.svg").err
    assert not Path("p.svg").exists()


@pytest.mark.parametrize(
    ("identifier", "error"),
    [
        ("-" + "9" * 4300, None),
        ("9" * 4301, "more than 4,300 digits"),
        ('[{"a": -' + "9" * 4301 + "}]", "more than 4,300 digits"),
        ("0." + "9" * 4301, None),
        ('"' + "9" * 4301 + '"', None),
        ("[" * 100 + "1" + "]" * 100, None),
        ('{"a": ' * 100 + "1" + "}" * 100, None),
        ("[" * 101 + "]" * 101, "more than 100 levels"),
    ],
    ids=range(8),
)
def test_an_id_is_kept_up_to_its_limits(run_cli, command, identifier, error):
    Path("a.jsonl").write_text(f'{{"text": "a", "id": {identifier}}}\n')
    assert run_cli(*command).code == 0
    row = json.loads(Path("out/part-00000-000000.jsonl").read_bytes())
    if error:
        assert row["id"] is None and error in row["error"]
    else:
        assert (row["id"], row["error"]) == (json.loads(identifier), None)


def test_a_stored_id_of_too_many_digits_is_still_read(run_cli, command):
    run_cli(*command)
    part = Path("out/part-00000-000000.jsonl")
    part.write_text(part.read_text().replace('"id": 1', '"id": ' + "9" * 4301))
    assert run_cli(*command).code == 0
    assert run_cli("filter", "out", "-o-").out.encode() == b"".join(LINES)


def test_end_of_text_in_a_document_is_text_with_one_note(run_cli, command, tiny_model):
    text = "a<|endoftext|>b"
    records = [{"id": text, "text": "a"}, {"text": text}, {"text": text}]
    Path("a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    err = run_cli(*command, "--part-bytes=999").err
    assert err.count("plain text") == 1 and "a.jsonl:2: <|endoftext|>" in err
    row = json.loads(Path("out/part-00000-000000.jsonl").read_text().splitlines()[1])
    assert row["n_tokens"] == len(tiny_model.score(text).ids)
