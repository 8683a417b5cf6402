"""gptkern score"""

from typing import Any

import click

from gptkern._base.printable import quoted
from gptkern._inference.options import Scoring, Special
from gptkern._tools.cli.arguments import read_text, text_argument
from gptkern._tools.cli.flags import flags
from gptkern._tools.cli.model_flags import ModelSource, model_flags
from gptkern._tools.cli.output import json_flag, print_facts, print_json, print_table, write


@click.command("score")
@text_argument("text")
@flags(Scoring)
@flags(Special)
@json_flag
@model_flags
def command(text: str, as_json: bool, source: ModelSource, **options: Any) -> None:
    """Show how surprising each token of a text is.

    Prints the bits and the rank of each token, then the loss and the perplexity. A TEXT of "-" is
    standard input.

    \b
    Example:
      gptkern score "The cat sat on the mat"
    """
    text = read_text(text)
    model = source.load()
    result = model.score(text, **options)
    columns = {
        "id": result.ids.tolist(),
        "token": result.tokens,
        "logprob": result.logprobs.tolist(),
        "bits": result.bits.tolist(),
        "rank": result.ranks.tolist(),
        "entropy_bits": result.entropy_bits.tolist(),
    }
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if as_json:
        totals = {"n_tokens": len(rows), "loss": result.loss, "perplexity": result.perplexity}
        print_json({"tokens": rows, **totals})
        return
    print_table(
        {"token": "left", "bits": "right", "rank": "right"},
        ((quoted(row["token"]), f"{row['bits']:.2f}", row["rank"]) for row in rows),
    )
    write("\n")
    print_facts({"loss": f"{result.loss:.4f} nats", "perplexity": f"{result.perplexity:.2f}"})
