"""gptkern generate"""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import click

from gptkern import GPT2
from gptkern._base.printable import printable
from gptkern._tools.cli.arguments import read_text, text_argument
from gptkern._tools.cli.commands import decoding
from gptkern._tools.cli.commands.interactive import converse
from gptkern._tools.cli.model_flags import ModelSource, model_flags
from gptkern._tools.cli.output import json_flag, print_json, write

_BETWEEN_SAMPLES = "-" * 20 + "\n"


@click.command("generate")
@text_argument("prompt", required=False)
@decoding.decoding_flags()
@click.option(
    "--interactive",
    is_flag=True,
    help="Read lines, add each to one growing text, and continue that. PROMPT is optional.",
)
@json_flag
@model_flags
def command(
    prompt: str | None,
    interactive: bool,
    as_json: bool,
    allow_special: bool,
    source: ModelSource,
    **flags: Any,
) -> None:
    """Continue a text.

    Prints PROMPT, then its continuation as it comes. A PROMPT of "-" is standard input.

    \b
    Examples:
      gptkern generate "Every effort moves you" -n 15
      gptkern generate "Once upon a time" --temperature 0.8 --seed 1
    """
    options = decoding.checked(**flags)
    _check_mode(prompt, interactive, options["n"])
    prompt = read_text(prompt or "")
    model = source.load()
    decoding.check_fit(options, model.config)
    if interactive:
        converse(model, prompt, options, allow_special, as_json)
        return
    options["allow_special"] = allow_special
    if as_json:
        result = model.generate(prompt, details=True, **options)
        print_json(list(map(asdict, result)) if options["n"] else asdict(result))
    else:
        _print_texts(model, prompt, **options)


def _check_mode(prompt: str | None, interactive: bool, n: int | None) -> None:
    if prompt is None and not interactive:
        raise click.UsageError("Missing argument 'PROMPT'. Give a text, or --interactive.")
    if interactive and prompt == "-":
        raise click.UsageError('--interactive reads standard input, so PROMPT cannot be "-"')
    if interactive and n is not None:
        raise click.UsageError("--interactive continues one text, so it cannot go with --samples")


def _print_texts(
    model: GPT2, prompt: str, n: int | None, num_beams: int, length_penalty: float, **options: Any
) -> None:
    if (n or 1) == num_beams == 1:
        _print_text(prompt, model.stream(prompt, **options))
        return
    options |= {"num_beams": num_beams, "length_penalty": length_penalty}
    for index, text in enumerate(model.generate(prompt, n=n or 1, **options)):
        write(_BETWEEN_SAMPLES if index else "")
        _print_text(prompt, [text])


def _print_text(prompt: str, pieces: Iterable[str]) -> None:
    write(printable(prompt, keep="\n\t"))
    try:
        for piece in pieces:
            write(printable(piece, keep="\n\t"))
    finally:
        write("\n")
