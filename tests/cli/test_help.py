"""What `--help` prints in a terminal of 80 columns."""

import re
import shlex

import pytest

from gptkern._tools.main import commands

NAMES = sorted(commands.commands)


@pytest.fixture
def help_of(run_cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def printed(*words):
        done = run_cli(*words, "--help")
        assert (done.code, done.err) == (0, "")
        return done.out

    return printed


@pytest.mark.parametrize("name", NAMES)
def test_the_list_of_commands_has_the_whole_summary(name, help_of):
    summary = commands.commands[name].help.splitlines()[0]
    assert re.search(rf"^  {name} +{re.escape(summary)}$", help_of(), re.M)


@pytest.mark.parametrize("name", NAMES)
def test_a_command_shows_examples_that_it_accepts(name, help_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(rf"^ +gptkern {name}\b.*", help_of(name), re.M)
    assert examples
    for example in examples:
        assert len(example) <= 80
        words = shlex.split(example)[2:]
        for file in filter(re.compile(r"\.(txt|csv)$").search, words):
            (tmp_path / file).touch()
        commands.commands[name].make_context(name, words)  # parses, and runs nothing


@pytest.mark.parametrize("name", NAMES)
def test_every_option_is_explained(name):
    options = [each for each in commands.commands[name].params if each.param_type_name == "option"]
    assert [option.name for option in options if not option.help] == []
