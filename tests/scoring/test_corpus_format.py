"""corpus_v1 is a job as version 1 of the format stored it. Never edit or regenerate it."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

COMMAND = ["corpus", "a.jsonl", "b.jsonl.gz", "-o", "scores", "--model=model", "--part-bytes=80"]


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


@pytest.mark.parametrize("name", ["00000-000000", "00000-000001", "00001-000000"])
def test_a_version_1_job_can_be_resumed(run_cli, name):
    part = Path(f"scores/part-{name}.jsonl")
    stored = rows_of(part)
    part.unlink()
    assert "7 lines in 3 parts, 1 of them new" in run_cli(*COMMAND).err
    for found, expected in zip(rows_of(part), stored, strict=True):
        assert bool(found.pop("error")) == bool(expected.pop("error"))  # the wording may change
        assert found == {
            key: pytest.approx(value, rel=1e-4) if isinstance(value, float) else value
            for key, value in expected.items()
        }
