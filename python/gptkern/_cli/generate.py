"""gptkern generate"""

import re
from typing import Any

import click

from gptkern._base.printable import printable
from gptkern._cli import slips
from gptkern._cli.options import ModelSource, model_options, read_text
from gptkern._cli.output import write

_ESCAPES = {r"\n": "\n", r"\t": "\t", "\\\\": "\\"}


@click.command()
@slips.text_argument("prompt")
@click.option("-n", "--max-new-tokens", default=50, help="The most tokens to generate.")
@click.option("--temperature", default=0.0, help="0 is greedy; 1 is the model's own distribution.")
@click.option("--top-k", type=int, metavar="K", help="Sample from the K likeliest tokens.")
@click.option("--top-p", type=float, metavar="P", help="Sample from the likeliest that sum to P.")
@click.option("--seed", type=int, help="Makes sampling repeatable.")
@click.option("--stop", multiple=True, help=r"End before this text; \n is a newline. May repeat.")
@click.option("--ignore-eos", is_flag=True, help="Go on past the end-of-text token.")
@click.option("--no-cache", is_flag=True, help="Run the whole window again at every step.")
@slips.allow_special_option
@model_options
def generate(
    prompt: str,
    stop: tuple[str, ...],
    ignore_eos: bool,
    no_cache: bool,
    source: ModelSource,
    **options: Any,
) -> None:
    """Print PROMPT, then its continuation as it comes. "-" is standard input."""
    slips.check_sampling(
        options["temperature"], options["seed"], top_k=options["top_k"], top_p=options["top_p"]
    )
    prompt = read_text(prompt)
    stops = [re.sub(r"\\[nt\\]", lambda match: _ESCAPES[match[0]], text) for text in stop]
    model = source.load()
    pieces = model.stream(
        prompt, use_cache=not no_cache, stop_at_eos=not ignore_eos, stop=stops, **options
    )
    slips.note_special(model, prompt, options["allow_special"])
    slips.note_final_space(model, prompt)
    write(printable(prompt, keep="\n\t"))
    try:
        for piece in pieces:
            write(printable(piece, keep="\n\t"))
    finally:
        write("\n")
