"""Jobs whose processes die give the rows of an undisturbed job."""

import dataclasses
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import distributed
import pytest

from gptkern._tools.corpus import cluster, job, workers

PRIVATE = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}
KILL = 9  # SIGKILL, and on Windows the status of a process that os.kill has ended
# Dies when its third part is written but not yet named. The first write is the manifest.
KILLED_WHILE_WRITING = f"""
import itertools, os
from gptkern._tools.main import main
writes = itertools.count()
os.fsync = lambda _: next(writes) == 3 and os.kill(os.getpid(), {KILL})
main()
"""
# Makes a process of Dask's report other packages than it has.
WITH_VERSIONS = """
import distributed.versions as versions
versions.get_package_info = lambda names, real=versions.get_package_info: real(names) | {}
"""
SCHEDULER = """
import asyncio, distributed
async def serve():
    private = dict(host="127.0.0.1", dashboard=False, dashboard_address="127.0.0.1:0")
    async with distributed.Scheduler(port=0, **private) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(serve())
"""


@pytest.fixture
def command(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        records = ({"id": f"{name}{n}", "text": f"The cat sat {n} " * (n % 9)} for n in range(60))
        Path(f"{name}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records) + "bad\n")
    return ["corpus", "a.jsonl", "b.jsonl", f"--model={tiny_folder}", "--part-bytes=400"]


@pytest.fixture
def undisturbed(run_cli, command):
    assert run_cli(*command, "-o", "undisturbed").code == 0
    return content_of("undisturbed")


def content_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            **PRIVATE,
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


def test_a_job_killed_while_writing_resumes(run_cli, command, undisturbed):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, *command, "-o", "out"])
    assert abs(killed.returncode) == KILL
    assert len(list(Path("out").glob("part-*"))) == 2
    assert "not finished" in run_cli("filter", "out", "-o-").err
    assert run_cli(*command, "-o", "out").code == 0
    assert content_of("out") == undisturbed


def test_a_cluster_gives_the_same_files_with_one_model_a_worker(
    run_cli, command, undisturbed, client
):
    def count_loads():
        from gptkern._tools.corpus import cluster

        load, cluster.loads = cluster.LocalRunner, []
        cluster.LocalRunner = lambda source: (
            cluster.loads.append(source.options["threads"]) or load(source)
        )

    client.run(count_loads)
    done = run_cli(*command, "-o", "out", "--scheduler", client.scheduler.address)
    assert done.code == 0, done.err
    assert content_of("out") == undisturbed
    loads = client.run(lambda: sys.modules["gptkern._tools.corpus.cluster"].loads)
    assert list(loads.values()) == [[2], [2]]


def test_a_job_that_loses_a_worker_gives_each_row_once(
    run_cli, command, undisturbed, client, monkeypatch
):
    victim, pid = next(iter(client.run(os.getpid).items()))
    fatal = Path("fatal").absolute()

    def die_in_the_next_part():
        from gptkern._tools.corpus import cluster

        cluster.score_part = lambda *_: fatal.touch() or os.kill(pid, KILL)

    client.run(die_in_the_next_part, workers=[victim])
    written, atomic = [], job.atomic
    monkeypatch.setattr(job, "atomic", lambda path: written.append(path.name) or atomic(path))
    done = run_cli(*command, "-o", "out", "--scheduler", client.scheduler.address)
    assert done.code == 0, done.err
    assert fatal.exists()
    assert content_of("out") == undisturbed
    assert len(written) == len(set(written))


def test_a_workers_notes_reach_the_user_once(
    run_cli, command, client, write_checkpoint, tiny_config
):
    folder = write_checkpoint(dataclasses.replace(tiny_config, bos_id=5, eos_id=5))
    vocabulary = json.loads((folder / "vocab.json").read_text())
    vocabulary["<unk>"] = vocabulary.pop("7")
    model = {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": "<unk>"}
    steps = {"model": model, "pre_tokenizer": {"type": "ByteLevel"}}
    (folder / "tokenizer.json").write_text(json.dumps(steps))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    command += [f"--model={folder}"]
    local = run_cli(*command, "-o", "local").err
    assert local.count("not config.json's, 5") == 2 and local.count("become <unk>") == 1
    assert run_cli(*command, "-o", "out", "--scheduler", client.scheduler.address).err == local


def test_a_workers_error_is_one_line(run_cli, command, client):
    Path("empty").mkdir()
    done = run_cli(*command, "-o", "out", "--scheduler", client.scheduler.address, "--model=empty")
    assert done.code == 1
    assert done.err.splitlines()[-1].startswith(f"gptkern: error: {Path('empty').absolute()}: ")


def test_a_worker_that_lacks_gptkern_is_named_before_any_task(run_cli, command):
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **PRIVATE) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        (worker,) = client.run(exec, WITH_VERSIONS.format({"gptkern": None}), {})
        done = run_cli(*command, "-o", "out", "--scheduler", local.scheduler_address)
        assert done.code == 1 and f"the Dask worker {worker} lacks gptkern" in done.err
        assert not local.scheduler.transition_counter


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (WITH_VERSIONS.format({"gptkern": None}), "lacks gptkern"),
        (WITH_VERSIONS.format({"distributed": "2020.1"}), "has distributed 2020.1"),
        ("import distributed as d; d.Scheduler.identity = lambda _: 0", "has another version"),
    ],
    ids=["gptkern", "version", "calls"],
)
def test_a_scheduler_with_other_packages_is_named(run_cli, command, change, cause):
    script = [sys.executable, "-c", change + SCHEDULER]
    with subprocess.Popen(script, stdout=subprocess.PIPE, text=True) as scheduler:
        try:
            address = scheduler.stdout.readline().strip()
            done = run_cli(*command, "-o", "out", "--scheduler", address)
        finally:
            scheduler.kill()
    assert done.code == 1 and f"the Dask scheduler {cause}" in done.err


def test_a_job_without_workers_says_so_and_waits(run_cli, command, undisturbed, monkeypatch):
    options = {"n_workers": 0, "threads_per_worker": 1, "processes": False, "protocol": "tcp"}
    notes, atomic = [], job.atomic
    with distributed.LocalCluster(**options, **PRIVATE) as local:

        def lose_the_worker_once(path):
            if len(notes) == 1:
                local.sync(local.workers[0].close)
            return atomic(path)

        def add_a_worker(message):
            notes.append(message)
            local.scale(len(notes))

        monkeypatch.setattr(job, "atomic", lose_the_worker_once)
        monkeypatch.setattr(workers, "note", add_a_worker)
        done = run_cli(*command, "-o", "out", "--scheduler", local.scheduler_address)
    assert [message.split(" at ")[0] for message in notes] == [
        "no worker has joined",
        "no worker is left",
    ]
    assert done.code == 0 and content_of("out") == undisturbed


def test_a_scheduler_that_does_not_answer_is_named(run_cli, command, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        done = run_cli(*command, "-o", "out", "--scheduler", address)
    assert f"no Dask scheduler answers at {address}" in done.err


def test_a_scheduler_that_goes_away_is_explained(run_cli, command, undisturbed, monkeypatch):
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "protocol": "tcp"}
    with distributed.LocalCluster(**options, **PRIVATE) as local:
        atomic = job.atomic
        monkeypatch.setattr(job, "atomic", lambda path: (local.close(), atomic(path))[1])
        done = run_cli(*command, "-o", "out", "--scheduler", local.scheduler_address)
    assert done.code == 1
    assert "run the command again" in done.err.splitlines()[-1]
    monkeypatch.setattr(job, "atomic", atomic)
    assert run_cli(*command, "-o", "out").code == 0
    assert content_of("out") == undisturbed
