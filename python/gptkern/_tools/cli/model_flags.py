"""The flags that name a model and say how to run it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import click

from gptkern import GPT2
from gptkern._base.options import declared
from gptkern._base.paths import DEFAULT_MODEL
from gptkern._checkpoints.options import Loading
from gptkern._inference.options import Placement
from gptkern._tools.cli.flags import flags


class ModelOptions(Loading, Placement):
    pass


class ModelSource(NamedTuple):
    """The model that the flags name, to be loaded once the other arguments are found good."""

    name: str
    options: ModelOptions

    def load(self) -> GPT2:
        return GPT2.from_pretrained(self.name, **self.options)


def model_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags, and passes them as one argument, `source`."""

    @click.option(
        "--model", metavar="SOURCE", default=DEFAULT_MODEL, help="A hub name, a folder or a file."
    )
    @flags(ModelOptions)
    @functools.wraps(command)
    def with_source(model: str, **arguments: Any) -> None:
        options: Any = {name: arguments.pop(name) for name in declared(ModelOptions)}
        command(source=ModelSource(model, options), **arguments)

    return with_source


def is_model_named() -> bool:
    given_by = click.get_current_context().get_parameter_source("model")
    return given_by is not click.core.ParameterSource.DEFAULT
