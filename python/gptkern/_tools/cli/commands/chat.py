"""gptkern chat"""

from functools import partial
from typing import Any

import click

from gptkern._inference.options import MAX_REPLY_TOKENS
from gptkern._tools.cli.commands import decoding
from gptkern._tools.cli.commands.interactive import answer_lines, print_reply
from gptkern._tools.cli.model_flags import ModelSource, model_flags
from gptkern._tools.cli.output import json_flag, print_note


@click.command("chat")
@click.option("--system", metavar="TEXT", help="The system's turn, which comes first and stays.")
@decoding.decoding_flags(
    max_new_tokens={"default": MAX_REPLY_TOKENS},
    keep={"show_default": "half of it"},
    n={"hidden": True},
)
@json_flag
@model_flags
def command(
    system: str | None, as_json: bool, allow_special: bool, source: ModelSource, **flags: Any
) -> None:
    """Talk with a model that was trained on conversations.

    Each line of standard input is your turn, and the reply is printed as it comes. Ctrl-C stops
    a reply. When the context is full, the model forgets the oldest turns.

    \b
    Examples:
      gptkern chat --model assistant
      gptkern chat --model assistant --system "Be brief." --temperature 0.7
    """
    if flags["n"] is not None:
        raise click.UsageError("a conversation keeps one reply, so it cannot go with --samples")
    options = decoding.checked(**flags)
    model = source.load()
    decoding.check_fit(options, model.config)
    first = [] if system is None else [{"role": "system", "content": system}]
    talk = model.conversation(first, keep=options.pop("keep"), allow_special=allow_special)

    def answer(line: str) -> None:
        if not line.strip():
            return
        ways = partial(talk.generate, line), partial(talk.stream, line)
        if print_reply(*ways, as_json, **options) == "length" and not as_json:
            print_note(f"the reply was cut at -n {options['max_new_tokens']}")

    answer_lines(answer, "Type a message.")
