"""Flags that the commands share, and the description of a run's setting."""

import platform
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import gptkern

DTYPES = ("float32", "int16", "bfloat16", "int8")
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def some_of(flag: str, allowed: Sequence[str], help: str) -> Callable[..., Any]:
    """A flag that takes names separated by commas, or "none"; all of them by default."""

    def parse(context: click.Context, parameter: click.Parameter, value: str) -> list[str]:
        names = [] if value == "none" else [name.strip() for name in value.split(",")]
        for name in names:
            if name not in allowed:
                raise click.BadParameter(f"{name!r} is not one of {', '.join(allowed)}")
        return list(dict.fromkeys(names))

    help = f"{help}, separated by commas: {', '.join(allowed)}.  [default: all]"
    return click.option(flag, default=",".join(allowed), callback=parse, metavar="NAMES", help=help)


model = click.option(
    "--model", default="openai-community/gpt2", show_default=True, help="A hub name or a folder."
)
dtypes = some_of("--dtypes", DTYPES, "gptkern's types")
threads = click.option("--threads", type=click.IntRange(1), default=2, show_default=True)
rounds = click.option(
    "--rounds", type=click.IntRange(1), default=3, show_default=True, help="The median counts."
)
text = click.option("--text", type=FILE, help="At least 1,024 tokens.  [default: generated text]")
sentences = click.option(
    "--sentences",
    type=FILE,
    help="256 sentences, one a line, or BLiMP's pairs (.jsonl).  [default: generated ones]",
)
json_path = click.option("--json", "json_path", type=NEW_FILE, help="Also write the results here.")


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except gptkern.CheckpointError as error:
        raise click.ClickException(str(error)) from error


def setup(**choices: object) -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    info = gptkern.info()
    return {
        "processor": named[1] if named else platform.machine(),
        "isa": info["isa"],
        "gptkern": info["version"],
        **{
            name: value.name if isinstance(value, Path) else value or "generated"
            for name, value in choices.items()
        },
    }
