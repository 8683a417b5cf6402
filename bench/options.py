"""Flags that the subcommands share, and the report that each is given."""

import filecmp
import functools
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import gptkern
from bench import results
from bench.report import Report
from bench.worker import CHECKOUT

DTYPES = ("float32", "int16", "bfloat16", "int8")
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)

Decorator = Callable[[Callable[..., Any]], Any]


def some_of(flag: str, allowed: Sequence[str], help: str, *, or_none: bool = False) -> Decorator:
    """A flag that takes names separated by commas; all of them by default."""

    def parse(context: click.Context, parameter: click.Parameter, value: str) -> list[str]:
        names = [] if or_none and value == "none" else [name.strip() for name in value.split(",")]
        for name in names:
            if name not in allowed:
                raise click.BadParameter(f"{name!r} is not one of {', '.join(allowed)}")
        return list(dict.fromkeys(names))

    help = f"{help}, separated by commas: {', '.join(allowed)}{'; or none' * or_none}."
    default = {"default": ",".join(allowed), "show_default": "all"}
    return click.option(flag, callback=parse, metavar="NAMES", help=help, **default)


def rounds(default: int = 3, least: int = 1) -> Decorator:
    return click.option(
        "--rounds", type=click.IntRange(least), default=default, help="The median counts."
    )


def python(context: click.Context, parameter: click.Parameter, value: str | None) -> list[str]:
    """Reads a command that starts a Python."""
    words = shlex.split(value or "")
    if value is not None and not (words and shutil.which(words[0])):
        raise click.BadParameter(f"{value!r} starts no program")
    return words


baseline_name = click.option(
    "--baseline-name", help="What to call the other build in the results, such as its commit."
)
BASELINE = (
    click.option("--baseline", callback=python, metavar="PYTHON", help="Another build, to beat."),
    baseline_name,
)
model = click.option("--model", default="openai-community/gpt2", help="A hub name or a folder.")
dtypes = some_of("--dtypes", DTYPES, "gptkern's types")
threads = click.option("--threads", type=click.IntRange(1), default=2)
text = click.option("--text", type=FILE, help="At least 1,024 tokens, in place of generated text.")
sentences = click.option(
    "--sentences",
    type=FILE,
    help="256 sentences, one a line, or BLiMP's pairs (.jsonl), in place of generated ones.",
)


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except gptkern.CheckpointError as error:
        raise click.ClickException(str(error)) from error


def _is_the_checkouts() -> bool:
    """Whether the installed gptkern has the checkout's Python source."""
    source = CHECKOUT / "python/gptkern"
    names = [path.relative_to(source) for path in source.rglob("*.py")]
    return len(filecmp.cmpfiles(source, Path(gptkern.__file__).parent, names)[0]) == len(names)


def subcommand(*flags: Decorator, fails_on_a_miss: bool = False) -> Decorator:
    """Makes a subcommand of function(report, **choices). The choices are stored as its settings."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def command(results_file: Path, **choices: Any) -> None:
            name, settings = click.get_current_context().info_name, dict(choices)
            if settings.get("model") and Path(settings["model"]).exists():
                settings["model"] = Path(settings["model"])  # of which only the name is stored
            report = Report(results_file, name, gptkern.info()["isa"], settings)
            report.versions["gptkern"] = gptkern.__version__
            if not _is_the_checkouts():
                report.note("The installed gptkern is not this checkout's, so not this commit's.")
            with one_line_errors():
                function(report, **choices)
            if not report.finish() and fails_on_a_miss:
                sys.exit(1)

        for flag in reversed([*flags, results.option]):
            command = flag(command)
        return click.command()(command)

    return decorate
