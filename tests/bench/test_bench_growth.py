"""The measure of growth covers every command, and tells a square from a line."""

import sys

import pytest
from click.testing import CliRunner

from bench import growth
from gptkern._cli import commands


def test_every_command_has_a_case():
    assert {case.command.split()[0] for case in growth.CASES} == set(commands.commands)


@pytest.mark.parametrize(("power", "met"), [(1, True), (1.2, False)])
def test_start_up_does_not_hide_growth(monkeypatch, power, met):
    def measure(case, scratch, size):
        return growth.Cost(*[1000 + 5 * (size / case.usual) ** power] * 2)

    monkeypatch.setattr(growth, "measure", measure)
    row = growth.growth_of(growth.CASES[0], None, scale=1, rounds=1)
    assert row["Seconds, growth"].met is row["MB, growth"].met is met


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_command_is_measured():
    done = CliRunner().invoke(growth.main, ["corpus", "--scale=0.01", "--rounds=1"])
    assert done.exit_code == 0, done.output
    assert "| 5 documents " in done.output
