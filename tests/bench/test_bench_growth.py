"""The measure of growth covers every command, and tells a square from a line."""

import pytest

from bench.commands import growth
from gptkern._tools.main import commands


def test_every_command_has_a_case():
    assert {case.command.split()[0] for case in growth.WORKLOADS} == set(commands.commands)


@pytest.mark.parametrize(("power", "met"), [(1, True), (1.2, False)])
def test_start_up_does_not_hide_growth(monkeypatch, power, met):
    def measure(case, scratch, size):
        return growth.Cost(*[1000 + 5 * (size / case.usual) ** power] * 2)

    monkeypatch.setattr(growth, "measure", measure)
    row = growth.growth_of(growth.WORKLOADS[0], None, scale=1, rounds=1)
    assert row["Seconds, growth"].met is row["MB, growth"].met is met
