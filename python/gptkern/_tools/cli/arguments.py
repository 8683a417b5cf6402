"""Arguments that are a text, or name files, folders of them or standard input."""

import io
import os
import re
import reprlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

from gptkern._base.system import system
from gptkern._tools.cli.output import print_note
from gptkern._tools.inputs.folders import files_in
from gptkern._tools.inputs.text_files import read_bytes

MAX_PROMPT_BYTES = 2**24  # `score` holds about a kilobyte for each token
PATH = click.Path(path_type=Path)
_ESCAPES = {r"\n": "\n", r"\t": "\t", "\\\\": "\\"}

_Command = TypeVar("_Command", bound=Callable[..., Any])
_Name = TypeVar("_Name", str, Path)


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
    print_note(f"{path} is a file, but the text here is its name; for what it holds, use {ways}")


def read_text(argument: str) -> str:
    """The argument, or for "-" standard input without the line break that ends it."""
    if argument != "-":
        return argument
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes("-", MAX_PROMPT_BYTES)), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise ValueError(f"standard input is not UTF-8 (at byte {error.start})") from None
    return text.removesuffix("\n")


def unescaped(argument: str) -> str:
    """A shell hands over the two characters of an escape, where the user meant a line break."""
    return re.sub(r"\\[nt\\]", lambda match: _ESCAPES[match[0]], argument)


def with_wildcards(
    _: click.Context, __: click.Parameter, names: Iterable[_Name]
) -> tuple[_Name, ...]:
    """The callback of an argument that names files. click's own way would also expand a text."""
    return tuple(type(name)(file) for name in names for file in system.expand_wildcards(str(name)))


def files_argument(name: str) -> Callable[[_Command], _Command]:
    """Files, folders of them or "-", for a command that is easily given the text itself."""

    def listed(
        context: click.Context, argument: click.Parameter, given: Iterable[str]
    ) -> list[str]:
        words = with_wildcards(context, argument, given)
        if len(words) > 1 and not any(word == "-" or os.path.exists(word) for word in words):
            _require_file(" ".join(words))
            raise click.UsageError(f"put the name in quotes: {system.quote(' '.join(words))}")
        for word in words:
            _require_file(word)
        return files_in(words)

    return click.argument(name, nargs=-1, required=True, callback=listed)


def _require_file(path: str) -> None:
    if path != "-" and not os.path.exists(path):
        shown = repr(path) if len(path) < 256 else reprlib.repr(path)
        raise FileNotFoundError(
            f"No such file: {shown}; to score a text that you type, use `gptkern score`"
        )
