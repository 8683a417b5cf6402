"""corpus_v1 has jobs as version 1 of the format stored them. Never edit or regenerate them."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

COMMAND = ["corpus", "a.jsonl", "b.jsonl.gz", "-o", "scores", "--model=model", "--part-bytes=80"]
ON_A_TABLE = [
    *("corpus", "c.csv", "-o", "table_scores", "--model=model", "--part-bytes=60"),
    *("--no-header", "--encoding=cp1252", "--field=2", "--id-field=1"),
]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "corpus_v1", tmp_path / "job"))


def rows_of(part):
    return [json.loads(line) for line in part.read_bytes().splitlines()]


def test_a_version_1_job_can_be_filtered(run_cli):
    done = run_cli("filter", "scores", "--min=600", "--max=1000", "-o-")
    first, second = Path("a.jsonl").read_bytes(), gzip.decompress(Path("b.jsonl.gz").read_bytes())
    assert done.out.encode().splitlines() == first.splitlines()[:2] + second.splitlines()[:1]
    assert done.err == "kept 3 of 7 lines\n"


def test_a_job_on_a_table_is_filtered_with_the_options_that_it_was_read_with(run_cli):
    done = run_cli("filter", "table_scores", "--max=500", "-o-")
    assert json.loads(done.out) == {"1": "r2", "2": "Crème, not milk."}


@pytest.mark.parametrize(
    ("command", "name", "size"),
    [
        (COMMAND, "scores/part-00000-000000", "7 lines in 3 parts"),
        (COMMAND, "scores/part-00000-000001", "7 lines in 3 parts"),
        (COMMAND, "scores/part-00001-000000", "7 lines in 3 parts"),
        (ON_A_TABLE, "table_scores/part-00000-000000", "3 lines in 2 parts"),
    ],
)
def test_a_version_1_job_can_be_resumed(run_cli, command, name, size):
    part = Path(f"{name}.jsonl")
    stored = rows_of(part)
    part.unlink()
    assert f"{size}, 1 of them new" in run_cli(*command).err
    for found, expected in zip(rows_of(part), stored, strict=True):
        assert bool(found.pop("error")) == bool(expected.pop("error"))  # the wording may change
        assert found == {
            key: pytest.approx(value, rel=1e-4) if isinstance(value, float) else value
            for key, value in expected.items()
        }
