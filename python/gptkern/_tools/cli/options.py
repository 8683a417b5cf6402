"""The options and arguments that commands share."""

import dataclasses
import functools
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gptkern import GPT2
from gptkern._base import checks
from gptkern._base.paths import DEFAULT_MODEL
from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._checkpoints.loading import open_checkpoint
from gptkern._tools.inputs.text_files import read_bytes

MAX_PROMPT_BYTES = 2**24  # `score` holds about a kilobyte for each token
PATH = click.Path(path_type=Path)
_ESCAPES = {r"\n": "\n", r"\t": "\t", "\\\\": "\\"}

stride_option = click.option(
    "--stride", type=int, show_default="half the context", help="Tokens between windows."
)
no_bos_option = click.option(
    "--no-bos", is_flag=True, help="Put no start token in front of the text."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_CHECKPOINT_OPTIONS = (
    click.option("--revision", metavar="NAME", help="A hub branch, tag or commit."),
    click.option(
        "--subfolder", metavar="PATH", help="The folder inside SOURCE that has the model."
    ),
    click.option("--filename", metavar="PATH", help="The file inside SOURCE that has the weights."),
    click.option("--adapter", metavar="SOURCE", help="A PEFT LoRA folder or hub name to merge."),
    click.option(
        "--n-heads",
        type=int,
        help="The number of attention heads, for a file that does not store it.",
    ),
    click.option(
        "--activation",
        metavar="NAME",
        help="gelu or gelu_tanh, for a file that does not store which it has.",
    ),
    click.option(
        "--tokenizer",
        metavar="SOURCE",
        help="A hub name, folder or file to take the tokenizer from.",
    ),
)
_MODEL_OPTIONS = (
    click.option(
        "--model", metavar="SOURCE", default=DEFAULT_MODEL, help="A hub name, a folder or a file."
    ),
    *_CHECKPOINT_OPTIONS,
    click.option(
        "--dtype",
        type=click.Choice(checks.DTYPES),
        default="float32",
        help="The type of number to compute in.",
    ),
    click.option(
        "--device", type=click.Choice(checks.DEVICES), default="cpu", help="cuda is an NVIDIA GPU."
    ),
    click.option(
        "--threads",
        type=int,
        show_default="the cores that it may use",
        help="How many threads to compute on.",
    ),
)


@dataclasses.dataclass(frozen=True)
class ModelSource:
    """The model that the options name, to be loaded once the other arguments are found good."""

    model: str
    revision: str | None
    dtype: str
    device: str
    threads: int | None
    n_heads: int | None
    tokenizer: str | None
    subfolder: str | None
    filename: str | None
    adapter: str | None
    activation: str | None

    def open(self) -> Checkpoint:
        """The checked files, without the time and memory that loading them takes."""
        options = dataclasses.asdict(self)
        del options["dtype"], options["device"], options["threads"]
        return open_checkpoint(options.pop("model"), **options)

    def load(self) -> GPT2:
        options = dataclasses.asdict(self)
        return GPT2.from_pretrained(options.pop("model"), **options)


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that name a model, and passes them as one argument, `source`."""

    @functools.wraps(command)
    def with_source(**arguments: Any) -> None:
        names = [field.name for field in dataclasses.fields(ModelSource)]
        source = ModelSource(**{name: arguments.pop(name) for name in names})
        command(source=source, **arguments)

    return with_options(with_source, _MODEL_OPTIONS)


def checkpoint_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds only the options that say how to read a checkpoint."""
    return with_options(command, _CHECKPOINT_OPTIONS)


def with_options(command: Callable[..., None], options: tuple[Any, ...]) -> Callable[..., None]:
    for option in reversed(options):
        command = option(command)
    return command


def unescaped(argument: str) -> str:
    """A shell hands over the two characters of an escape, where the user meant a line break."""
    return re.sub(r"\\[nt\\]", lambda match: _ESCAPES[match[0]], argument)


def read_text(argument: str) -> str:
    """The argument, or for "-" standard input without the line break that ends it."""
    if argument != "-":
        return argument
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes("-", MAX_PROMPT_BYTES)), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise ValueError(f"standard input is not UTF-8 (at byte {error.start})") from None
    return text.removesuffix("\n")
