"""The `gptkern` command, which gathers the commands of every tool."""

import gc
import sys
import warnings
from collections import UserDict
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import click

from gptkern import CheckpointError, __version__
from gptkern._tools.cli import streams
from gptkern._tools.cli.output import print_note

# A tool has its command NAME in commands/NAME.py, as `command`.
_TOOLS = {
    "cli": ("generate", "chat", "next", "score", "info", "convert"),
    "studies": ("surprisal", "pairs", "cloze", "perplexity"),
    "corpus": ("corpus", "filter"),
    "train": ("train", "classify"),
}
_EXPECTED = (
    CheckpointError,
    ValueError,
    OSError,
    ImportError,
    RuntimeError,
    MemoryError,
    FloatingPointError,
)


class _LazyCommands(UserDict[str, Any]):
    """Imports only the command that is asked for, so that it starts sooner."""

    def __getitem__(self, name: str) -> Any:
        return import_module(f"gptkern._tools.{self.data[name]}.commands.{name}").command


@click.group(
    commands=_LazyCommands({name: tool for tool, names in _TOOLS.items() for name in names}),
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="gptkern")
def commands() -> None:
    """GPT-2 on hand-written C++ and CUDA kernels.

    \b
    Examples:
      gptkern generate "Every effort moves you" -n 15
      gptkern train --help
    """


def main(argv: Sequence[str] | None = None) -> NoReturn:
    """Runs a command and exits. Any failure is one line."""
    # A full collection visits every row of a table. Frequent ones take a fifth of a large job.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    with streams.guarded_errors():
        status = _run(list(sys.argv[1:] if argv is None else argv) or ["--help"])
    sys.exit(status)


def _run(arguments: list[str]) -> int:
    try:
        with streams.guarded_output(), warnings.catch_warnings():
            # Notes are part of a command's answer, whatever PYTHONWARNINGS says.
            warnings.filterwarnings("default", category=UserWarning, module=r"gptkern\.")
            warnings.showwarning = lambda message, *_, **__: print_note(str(message))
            with commands.make_context("gptkern", arguments) as context:
                commands.invoke(context)
    except click.exceptions.Exit as exit_:
        return exit_.exit_code
    except click.NoSuchOption as error:
        hint = 'A text that starts with "-" goes after "--"'
        if error.ctx is not None and error.ctx.parent is None:
            hint = "Options go after the command"
        return _fail(f"{error.format_message()} ({hint}.)", 2)
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except streams.ReaderLeft:
        return 0
    except KeyboardInterrupt:
        return 130
    except _EXPECTED as error:
        return _fail(_message(error), 1)
    except Exception as error:
        return _fail(f"unexpected {error!r}", 1)
    return 0


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and not error.filename2:
        return f"{error.filename}: {error.strerror}"  # without Python's "[Errno 2]"
    return str(error) or type(error).__name__


def _fail(message: str, status: int) -> int:
    print_note(f"gptkern: error: {' '.join(message.splitlines())}")
    return status
