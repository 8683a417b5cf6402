"""Slips that are easy to make at a shell, and that would otherwise give a plausible result."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

from gptkern import GPT2
from gptkern._base.system import system
from gptkern._inference.loaded import parts
from gptkern._tools.cli.output import note

_Command = TypeVar("_Command", bound=Callable[..., Any])
_Name = TypeVar("_Name", str, Path)

allow_special_option = click.option(
    "--allow-special", is_flag=True, help="Read <|endoftext|> and its like as tokens, not as text."
)


def text_argument(name: str, *, required: bool = True) -> Callable[[_Command], _Command]:
    """A text, or "-". The shell hands over one that lacks its quotes as several arguments."""

    def only(context: click.Context, _: click.Parameter, words: tuple[str, ...]) -> str | None:
        if not words:
            return None
        if len(words) > 1:
            raise click.UsageError(
                f"{name.upper()} is one argument, but {len(words):,} were given; put it in "
                f"quotes, as in {system.quote(' '.join(words[:8]))}"
            )
        if words[0] != "-" and os.path.isfile(words[0]):
            _note_file(context.info_name, words[0])
        return words[0]

    return click.argument(name, nargs=-1, required=required, metavar=name.upper(), callback=only)


def _note_file(command: str | None, path: str) -> None:
    path = system.quote(path)
    ways = f"`gptkern {command} - < {path}`"
    if command == "score":
        ways = f"`gptkern perplexity {path}` or {ways}"
    note(f"{path} is a file, but the text here is its name; for what it holds, use {ways}")


def with_wildcards(
    _: click.Context, __: click.Parameter, names: Iterable[_Name]
) -> tuple[_Name, ...]:
    """The callback of an argument that names files. click's own way would also expand a text."""
    return tuple(type(name)(file) for name in names for file in system.expand_wildcards(str(name)))


def note_special_in_stimuli(model: GPT2, texts: Iterable[str]) -> None:
    """Studies count words, which a special token is not, so they have no --allow-special."""
    _, codec = parts(model)
    if token := next(filter(None, map(codec.tokenizer.special_in, texts)), None):
        note(f"{token} in a text was read as plain text, not as the model's own token; remove it")
