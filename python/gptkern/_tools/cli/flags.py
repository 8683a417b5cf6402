"""The flags of options that are declared in a group."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from gptkern._base.options import Declared, declared

_Command = TypeVar("_Command", bound=Callable[..., Any])


def flags(group: type, **settings: Mapping[str, Any]) -> Callable[[_Command], _Command]:
    """Gives a command a keyword for each option that has a flag.

    `settings` has more of click's for an option, such as how to parse what is no number or text.
    """

    def decorate(command: _Command) -> _Command:
        for name, one in reversed(declared(group).items()):
            if one.flags:
                own = {**_settings(one), **settings.get(name, {})}
                command = click.option(*one.flags, name, **own)(command)
        return command

    return decorate


@contextmanager
def usage_errors() -> Iterator[None]:
    """For the checks of flags, whose errors have an exit status of their own."""
    try:
        yield
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def _settings(one: Declared) -> dict[str, Any]:
    option, kind = one.option, one.kinds[0]
    if kind is bool:
        return {
            "help": option.help,
            "is_flag": True,
            "callback": lambda _, __, present: present != option.default,
        }
    parsed = (
        click.Choice(option.choices) if option.choices else kind if kind in (int, float) else str
    )
    settings = {"help": option.help, "type": parsed, "metavar": option.metavar}
    if option.default is None:
        return settings | {"show_default": option.shown}
    return settings | {"default": option.default}
