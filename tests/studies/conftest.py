import csv
import io

import pytest


@pytest.fixture
def study(run_cli, tiny_folder, tmp_path, monkeypatch):
    """Runs a command, given as one string, on a table that it saves as t.csv."""
    monkeypatch.chdir(tmp_path)

    def run(line, content=None):
        if content is not None:
            (tmp_path / "t.csv").write_bytes(content.encode())
        return run_cli(*line.split(), "--model", tiny_folder)

    return run


@pytest.fixture
def rows_of():
    def parse(done):
        assert done.code == 0, done.err
        return list(csv.DictReader(io.StringIO(done.out)))

    return parse
