"""Slips that are easy to make at a shell, and that would otherwise give a plausible result."""

import glob
import os
import reprlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

from gptkern import GPT2
from gptkern._cli.output import note
from gptkern._runtime.loaded import parts
from gptkern._system import system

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


def files_argument(name: str) -> Callable[[_Command], _Command]:
    """Files, folders of them or "-", for a command that is easily given the text itself."""

    def listed(
        context: click.Context, argument: click.Parameter, given: Iterable[str]
    ) -> list[str]:
        words = with_wildcards(context, argument, given)
        if len(words) > 1 and not any(word == "-" or os.path.exists(word) for word in words):
            require_file(" ".join(words))
            raise click.UsageError(f"put the name in quotes: {system.quote(' '.join(words))}")
        return [file for word in words for file in _files_of(word)]

    return click.argument(name, nargs=-1, required=True, callback=listed)


def _files_of(path: str) -> list[str]:
    require_file(path)
    if path == "-" or not os.path.isdir(path):
        return [path]
    files = sorted(filter(os.path.isfile, glob.glob(os.path.join(glob.escape(path), "*"))))
    if not files:
        raise FileNotFoundError(f"the folder {path} holds no files")
    return files


def require_file(path: str) -> None:
    if path != "-" and not os.path.exists(path):
        shown = repr(path) if len(path) < 256 else reprlib.repr(path)
        raise FileNotFoundError(
            f"No such file: {shown}; to score a text that you type, use `gptkern score`"
        )


def note_special(model: GPT2, text: str, allow_special: bool) -> None:
    _, codec = parts(model)
    if not allow_special and (token := codec.special_in(text)):
        note(f"{token} was read as plain text; with --allow-special it is the model's own token")


def note_special_in_stimuli(model: GPT2, texts: Iterable[str]) -> None:
    """Studies count words, which a special token is not, so they have no --allow-special."""
    _, codec = parts(model)
    if token := next(filter(None, map(codec.special_in, texts)), None):
        note(f"{token} in a text was read as plain text, not as the model's own token; remove it")


def note_final_space(model: GPT2, prompt: str) -> None:
    if not prompt.endswith(" "):
        return
    # To a model of single characters, a space is like any other.
    tokens = map(model.tokenizer.token_bytes, range(model.tokenizer.vocab_size))
    if any(token.startswith(b" ") and token.strip() for token in tokens):
        note(
            "the prompt ends in a space, but the model expects a space as the start of the next "
            "word's token, so it may go on oddly; leave the space off"
        )
