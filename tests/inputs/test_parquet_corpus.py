"""corpus and filter on Parquet."""

import datetime
import json
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gptkern._tools.inputs import parquet

N = 30
TABLE = pa.table(
    {
        "id": pa.array(range(2**60, 2**60 + N), pa.uint64()),
        "text": pa.array([f"The cat {'sat ' * n}café" for n in range(N - 1)] + [None]),
        "score": pa.array(np.arange(N) / 4, pa.float32()),
        "at": pa.array([datetime.datetime(2020, 1, 1 + n) for n in range(N)], pa.timestamp("ms")),
        "price": pa.array([Decimal("1.10")] * N, pa.decimal128(5, 2)),
        "image": pa.array([b"\xff\0"] * N, pa.large_binary()),
        "kind": pa.array(["a", "b"] * (N // 2)).dictionary_encode(),
        "meta": [{"url": f"u{n}", "tags": [n]} for n in range(N)],
        "pairs": pa.array([[("k", 1)]] * N, pa.map_(pa.string(), pa.int8())),
        "view": pa.array(["v"] * N, pa.string_view()),
    },
    metadata={"source": "a test"},
)
CORPUS = "corpus t.parquet --part-bytes 400 -o"
KILLED_IN_THE_THIRD_PART = """
import itertools, os, signal
from gptkern._tools.main import main

calls, sync = itertools.count(), os.fsync
os.fsync = lambda file: sync(file) if next(calls) < 3 else os.kill(os.getpid(), signal.SIGKILL)
main()
"""


@pytest.fixture(autouse=True)
def stored(cli):
    pq.write_table(TABLE, "t.parquet", row_group_size=7)


def parts_in(folder):
    return [part.read_text() for part in sorted(Path(folder).glob("part-*.jsonl"))]


def rows_in(folder):
    return list(map(json.loads, "".join(parts_in(folder)).splitlines()))


def test_the_rows_are_those_of_json_lines(cli):
    lines = [json.dumps(row) + "\n" for row in TABLE.select(["id", "text"]).to_pylist()]
    Path("t.jsonl").write_text("".join(lines))
    assert "1 line with an error, the first being t.parquet:30" in cli(f"{CORPUS} out").err
    cli("corpus t.jsonl -o lines")
    assert rows_in("out") == [row | {"file": "t.parquet"} for row in rows_in("lines")]


def test_filter_keeps_the_columns_and_their_types(cli):
    cli(f"{CORPUS} out")
    values = [row["perplexity"] or np.inf for row in rows_in("out")]
    for bound, count in ((sorted(values)[11], 12), (0, 0)):
        assert f"kept {count} of 30" in cli(f"filter out --max {bound!r} -o kept.parquet").err
        whole, kept = pq.read_table("t.parquet"), pq.read_table("kept.parquet")
        assert kept.schema.equals(whole.schema, check_metadata=True)
        rows = zip(whole.to_pylist(), values, strict=True)
        assert kept.to_pylist() == [row for row, value in rows if value <= bound]
    first = json.loads(cli("filter out -o -").out.splitlines()[0], parse_float=str)
    assert list(first.values())[3:] == [
        *("2020-01-01 00:00:00", "1.10", {"base64": "/wA="}, "a"),
        *({"url": "u0", "tags": [0]}, {"k": 1}, "v"),
    ]


def test_inputs_with_other_columns_make_one_table(cli):
    pq.write_table(TABLE.slice(0, 1).select(["text", "score", "meta"]), "a.parquet")
    pq.write_table(TABLE.slice(0, 0).select(["text", "price"]), "empty.parquet")
    Path("b.jsonl").write_text('{"text": "a", "score": 1}\n{"text": "b", "meta": {"n": "007"}}\n')
    cli("corpus a.parquet empty.parquet b.jsonl -o out")
    cli("filter out -o kept.parquet")
    kept = pq.read_table("kept.parquet").to_pydict()
    assert (kept["score"], kept["price"]) == ([0, 1, None], [None] * 3)
    assert [meta and (meta["url"], meta["n"]) for meta in kept["meta"]] == [
        *(("u0", None), None, (None, "007"))
    ]
    Path("b.jsonl").write_text('{"text": "a", "score": "high"}\n')
    cli("corpus a.parquet b.jsonl -o mixed")
    assert "write JSON Lines instead" in cli("filter mixed -o other.parquet", 1).err
    assert not Path("other.parquet").exists()


@pytest.mark.parametrize("form", ["%s", "[%s]", '{"b": [%s], "c": true}'])
def test_true_never_becomes_a_number(form):
    def written(*values):
        lines, file = (
            [f'{{"a": {form % value}}}'.encode() for value in values],
            pa.BufferOutputStream(),
        )
        parquet.write(file, lambda: [lines])
        return pq.read_table(file.getvalue()).to_pylist() == list(map(json.loads, lines))

    assert written("true", "null", "false") and written("1.5", "1")
    for values in (("1.5", "true"), ("true", "1.5"), ("1", "false"), ("1.5", "null", "false")):
        with pytest.raises(ValueError, match="write JSON Lines instead"):
            written(*values)


@pytest.mark.skipif(sys.platform == "win32", reason="the command is killed by a signal")
def test_a_killed_job_resumes(cli, tiny_folder):
    cli(f"{CORPUS} whole")
    command = [*CORPUS.split(), "out", f"--model={tiny_folder}", "--threads=1"]
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_THE_THIRD_PART, *command])
    assert killed.returncode == -signal.SIGKILL and len(parts_in("out")) == 2
    pq.write_table(TABLE, "t.parquet", compression="zstd")  # the same rows, in other bytes
    assert f"{len(parts_in('whole')) - 2} of them new" in cli(f"{CORPUS} out").err
    assert parts_in("out") == parts_in("whole")
    pq.write_table(TABLE.slice(1), "t.parquet")
    for again in (f"{CORPUS} out", "filter out -o kept.parquet"):
        assert "t.parquet has changed" in cli(again, 1).err


@pytest.mark.large
def test_a_cluster_gives_the_same_rows(cli, need):
    cli(f"{CORPUS} alone")
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with need("distributed").LocalCluster(n_workers=1, processes=False, **settings) as cluster:
        cli(f"{CORPUS} shared --scheduler {cluster.scheduler_address}")
    assert parts_in("shared") == parts_in("alone")


def test_a_large_row_group_is_never_held():
    texts = [np.random.default_rng(n).bytes(4000).hex() for n in range(4000)]
    settings = {"use_dictionary": False, "compression": "none", "write_batch_size": 16}
    pq.write_table(pa.table({"text": texts}), "t.parquet", **settings)
    before = pa.total_allocated_bytes()
    batches = parquet.stream("t.parquet", ["text"], all_columns=True)
    assert max(pa.total_allocated_bytes() for _ in batches) - before < 4000 * 8000 / 4
