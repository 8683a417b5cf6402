"""One declaration gives an option its keyword, default, check, help and flag."""

import inspect
import pydoc
from typing import Annotated, TypedDict

import click
import numpy as np
import pytest
from click.testing import CliRunner

from gptkern._base.options import Option, Wording, checked, given, takes
from gptkern._tools.cli.flags import flags


class Baking(TypedDict, total=False):
    n_loaves: Annotated[int | None, Option(None, "How many.", minimum=1, flag="-n --loaves")]
    flour: Annotated[str, Option("rye", "Which.", choices=("rye", "wheat"))]
    salted: Annotated[bool, Option(True, "Leave out the salt.", flag="--no-salt")]
    heat: Annotated[float, Option(0.5, "How hot.", maximum=1, flag=None)]


DEFAULTS = {"n_loaves": None, "flour": "rye", "salted": True, "heat": 0.5}


@takes(Baking)
def bake(oven, **options):
    """Bakes."""
    return options


def test_a_function_shows_its_options_and_gets_them_all_checked():
    shown = inspect.signature(bake).parameters
    assert {name: shown[name].default for name in list(shown)[1:]} == DEFAULTS == bake(1)
    assert "salted=False: Leave out the salt." in pydoc.render_doc(bake)
    options = bake(oven=1, n_loaves=np.int8(2), heat=0.5)
    assert given(Baking, options) == {"n_loaves": 2} and type(options["n_loaves"]) is int


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_loaves": 0}, ValueError, "n_loaves must be at least 1, not 0"),
        ({"heat": None}, TypeError, "heat must be a number, not None"),
        ({"flour": "oat"}, ValueError, "flour must be 'rye' or 'wheat'"),
        ({"salted": 1}, TypeError, "salted must be True or False"),
        ({"sugar": 1}, TypeError, "bake has no option sugar; it takes oven, n_loaves, flour"),
    ],
)
def test_a_wrong_option_is_named(options, error, message):
    with pytest.raises(error, match=message):
        bake(1, **options)


def test_a_command_has_the_same_options_as_flags():
    @click.command()
    @flags(Baking)
    def command(**values):
        return checked(Baking, values, Wording(Baking, flags=True))

    def run(line):
        return CliRunner().invoke(command, line, standalone_mode=False)

    assert run("").return_value == DEFAULTS
    changes = {"n_loaves": 2, "flour": "wheat", "salted": False}
    assert run("-n 2 --flour wheat --no-salt").return_value == DEFAULTS | changes
    assert str(run("-n 0").exception) == "--loaves must be at least 1, not 0"
    assert isinstance(run("--heat 1").exception, click.NoSuchOption)
