"""gptkern next"""

import dataclasses
import sys

import click

from gptkern._base.printable import quoted
from gptkern._inference.options import Special
from gptkern._tools.cli.arguments import read_text, text_argument
from gptkern._tools.cli.flags import flags
from gptkern._tools.cli.model_flags import ModelSource, model_flags
from gptkern._tools.cli.output import json_flag, print_json, print_table

_BAR_WIDTH = 40


@click.command("next")
@text_argument("prompt")
@click.option("-k", default=16, help="The number of tokens to list.")
@flags(Special)
@json_flag
@model_flags
def command(prompt: str, k: int, allow_special: bool, as_json: bool, source: ModelSource) -> None:
    """List the likeliest next tokens.

    Shows the probability of each after PROMPT. A PROMPT of "-" is standard input.

    \b
    Example:
      gptkern next "Every effort moves you" -k 5
    """
    prompt = read_text(prompt)
    model = source.load()
    candidates = model.next_tokens(prompt, k, allow_special=allow_special)
    if as_json:
        print_json([dataclasses.asdict(candidate) for candidate in candidates])
        return
    longest = candidates[0].probability
    print_table(
        {"id": "right", "token": "left", "probability": "right", "": "left"},
        (
            (one.id, quoted(one.token), f"{one.probability:.2%}", _bar(one.probability, longest))
            for one in candidates
        ),
    )


def _bar(value: float, longest: float) -> str:
    eighths = round(8 * _BAR_WIDTH * value / longest) if longest > 0 else 0
    if not sys.stdout.encoding.lower().startswith("utf"):
        return "#" * (eighths // 8)
    return "█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8]
