"""The `gptkern` command."""

import os
import sys
import warnings
from collections.abc import Sequence
from io import TextIOWrapper
from typing import NoReturn, cast

import click

from gptkern import CheckpointError, __version__
from gptkern._base.printable import printable
from gptkern._cli.convert import convert
from gptkern._cli.corpus import corpus
from gptkern._cli.filter import filter_corpus
from gptkern._cli.generate import generate
from gptkern._cli.info import info
from gptkern._cli.next import next_tokens
from gptkern._cli.output import note
from gptkern._cli.perplexity import perplexity
from gptkern._cli.score import score
from gptkern._cli.surprisal import surprisal

__all__ = ["main"]

_EXPECTED = (CheckpointError, ValueError, OSError, ImportError, RuntimeError, MemoryError)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="gptkern")
def commands() -> None:
    """GPT-2 on hand-written C++ and CUDA kernels."""


commands.add_command(generate)
commands.add_command(next_tokens)
commands.add_command(score)
commands.add_command(perplexity)
commands.add_command(surprisal)
commands.add_command(corpus)
commands.add_command(filter_corpus)
commands.add_command(info)
commands.add_command(convert)


def main(argv: Sequence[str] | None = None) -> NoReturn:
    """Runs a command and exits. Any failure is one line."""
    arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if sys.stdout is None:
        _fail("standard output is closed", 1)
    try:
        cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
        with warnings.catch_warnings(), commands.make_context("gptkern", arguments) as context:
            warnings.showwarning = lambda message, *_, **__: note(str(message))
            commands.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as exit_:
        sys.exit(exit_.exit_code)
    except click.NoSuchOption as error:
        hint = 'A text that starts with "-" goes after "--"'
        if error.ctx is not None and error.ctx.parent is None:
            hint = "Options go after the command"
        _fail(f"{error.format_message()} ({hint}.)", 2)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except BrokenPipeError:
        _discard_output()  # the reader has all that it wants
    except KeyboardInterrupt:
        sys.exit(130)
    except _EXPECTED as error:
        _fail(str(error) or type(error).__name__, 1)
    except Exception as error:
        _fail(f"unexpected {error!r}", 1)
    sys.exit(0)


def _fail(message: str, status: int) -> NoReturn:
    print(f"gptkern: error: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
    try:
        print(end="", flush=True)
    except OSError:  # such as a full disk
        _discard_output()
    sys.exit(status)


def _discard_output() -> None:
    """Python would try again to flush it at exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
