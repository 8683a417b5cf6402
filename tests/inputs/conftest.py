"""Each test runs in a folder of its own, with the tiny model."""

import pytest


@pytest.fixture
def cli(run_cli, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, code=0, **options):
        model = [] if command.startswith("filter") else [f"--model={tiny_folder}", "--threads=1"]
        name, *arguments = command.split()
        done = run_cli(name, *model, *arguments, **options)
        assert done.code == code and "unexpected" not in done.err, done.err
        return done

    return run
