"""The examples in docs/studies.md and docs/corpora.md run, and give what the pages show."""

import csv
import gzip
import json
import re
import shlex
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"^```\w*\n(.*?)^```", (DOCS / page).read_text("utf-8"), re.S | re.M)


@pytest.fixture
def run_block(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(block):
        for line in block.replace("*", "00").splitlines():
            done = run_cli(*shlex.split(line, comments=True)[1:])
            assert done.code == 0, done.err

    return run


@pytest.mark.real_weights
def test_from_a_stimulus_sheet_to_a_results_table(run_block):
    sheet, command, shown = blocks("studies.md")[:3]
    Path("stimuli.csv").write_text(sheet)
    run_block(command)
    header, *found = csv.reader(Path("results.csv").read_text().splitlines())
    shown_header, *expected = csv.reader(shown.splitlines())
    assert header == shown_header
    for row, wanted in zip([row for row in found if row[5] == "fell."], expected, strict=True):
        assert row[:7] == wanted[:7]
        assert list(map(float, row[7:])) == pytest.approx(list(map(float, wanted[7:])), abs=0.002)


@pytest.mark.real_weights
def test_from_shards_to_a_data_frame(run_block):
    commands, shown, *_, loading = blocks("corpora.md")
    line = re.search(r'`(\{"id".*?)`', (DOCS / "corpora.md").read_text("utf-8"))[1]
    Path("shards").mkdir()
    Path("shards/00.jsonl.gz").write_bytes(gzip.compress(line.encode()))
    run_block(commands)
    exec(loading, names := {})
    expected = json.loads(shown)
    for name in ("id", "n_tokens"):
        assert names["scores"][name].tolist() == [expected[name]]
    assert names["scores"]["perplexity"].tolist() == pytest.approx([expected["perplexity"]], 1e-3)


def test_the_data_frame_has_the_ids_as_written(need, run_block, tiny_folder):
    need("pandas")
    ids = ["007", "7", 2**62 + 1, 2**62 + 2, None]
    Path("a.jsonl").write_text("".join(json.dumps({"id": id_, "text": "a"}) + "\n" for id_ in ids))
    run_block(f"gptkern corpus a.jsonl -o scores --part-bytes 70 --model '{tiny_folder}'")
    exec(blocks("corpora.md")[-1], names := {})
    assert names["scores"]["id"].tolist() == ids
