"""gptkern score"""

import click

from gptkern._base.printable import quoted
from gptkern._tools.cli import slips
from gptkern._tools.cli.options import (
    ModelSource,
    json_option,
    model_options,
    no_bos_option,
    read_text,
    stride_option,
)
from gptkern._tools.cli.output import print_facts, print_json, print_table, write


@click.command()
@slips.text_argument("text")
@stride_option
@no_bos_option
@slips.allow_special_option
@json_option
@model_options
def score(
    text: str,
    stride: int | None,
    no_bos: bool,
    allow_special: bool,
    as_json: bool,
    source: ModelSource,
) -> None:
    """Show how surprising each token of a text is.

    Prints the bits and the rank of each token, then the loss and the perplexity. A TEXT of "-" is
    standard input.

    \b
    Example:
      gptkern score "The cat sat on the mat"
    """
    text = read_text(text)
    model = source.load()
    result = model.score(text, bos=not no_bos, stride=stride, allow_special=allow_special)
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
