"""The stored results, and the tables that are made from them."""

import math
import re

import click
import pytest
from click.testing import CliRunner

from bench import results
from bench.__main__ import main
from bench.report import Report
from bench.tables import SHARE, Figure, markdown


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.json"


def run(path, name, *values):
    report = Report(path, name, "avx2", {"threads": 2})
    report.table("Shares", [{"Share": Figure(value, SHARE, at_least=0.8)} for value in values])
    return report


def printed(path, *arguments):
    return CliRunner().invoke(main, ["tables", f"--results={path}", *arguments]).output


def test_a_run_replaces_its_own_section_once_it_has_a_result(path):
    for name, values in [("race", [0.1]), ("jobs", [0.2]), ("race", [0.3]), ("jobs", [])]:
        run(path, name, *values).finish()
    assert "| Share |\n| --- |\n| 30% |\n" in printed(path, "race")
    assert "20%" in printed(path) and "10%" not in printed(path)
    assert "isa: avx2; threads: 2" in printed(path)
    assert "the file has jobs, race" in printed(path, "growth")


def test_a_partial_run_keeps_other_tables_under_their_own_commit(path, monkeypatch):
    for commit, isa, titles in [("c1", "avx2", "ab"), ("c2", "neon", "a"), ("c3", "avx2", "a")]:
        monkeypatch.setattr(results, "commit", lambda commit=commit: commit)
        report = Report(path, "training", isa, {})
        for title in titles:
            report.table(title, [{"Made by": f"{title} of {commit}"}])
        report.finish()
    shown = re.findall(r"commit: c\d|\w of c\d", printed(path))
    assert shown == ["commit: c3", "a of c3", "commit: c2", "a of c2", "commit: c1", "b of c1"]


def test_a_stopped_run_says_so(path):
    report = run(path, "jobs", 1)
    assert "stopped early" in printed(path)
    report.finish()
    assert "stopped early" not in printed(path)


def test_a_figure_is_judged_before_it_is_rounded(path):
    assert not run(path, "jobs", 0.799, 0.8).finish()
    assert "| 80% (MISSED: >= 80%) |\n| 80% (met: >= 80%) |" in printed(path, "--targets")
    assert Figure(math.nan, at_most=1).met is False


@pytest.mark.parametrize("content", ["{", "[]", '{"processor": "another", "sections": {}}'])
def test_any_other_file_is_refused_and_kept(path, content):
    path.write_text(content)
    with pytest.raises(click.ClickException):
        run(path, "jobs", 1)
    assert path.read_text() == content


def test_no_folder_of_the_machine_is_stored(tmp_path):
    kept = ["openai-community/gpt2", "GB/s", "1 / 2 / 3"]
    given = [tmp_path / "a b.txt", "cannot read '/home/ann/x.gguf'", r"C:\Users\ann\x", *kept]
    assert results.as_stored(given) == ["a b.txt", "cannot read 'x.gguf'", "x", *kept]


def test_a_file_name_stays_text_in_a_table():
    table = markdown([{"Text": "a|<b>\x1b", "Unused": None}])
    assert table.splitlines()[2] == r"| a\|\<b>\x1b |"
