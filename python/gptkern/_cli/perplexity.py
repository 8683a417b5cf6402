"""gptkern perplexity"""

import click

from gptkern._cli.options import ModelSource, json_option, model_options
from gptkern._cli.output import print_facts, print_json, progress
from gptkern._scoring import text_files
from gptkern._scoring.perplexity import encode, score_long_row
from gptkern._scoring.windows import check_stride


@click.command()
@click.argument("file")
@click.option("--stride", type=int, show_default="half the context", help="Tokens between windows.")
@click.option("--no-bos", is_flag=True, help="Put no start token in front of the text.")
@click.option("--encoding", metavar="NAME", show_default="UTF-8", help="The file's encoding.")
@json_option
@model_options
def perplexity(
    file: str,
    stride: int | None,
    no_bos: bool,
    encoding: str | None,
    as_json: bool,
    source: ModelSource,
) -> None:
    """Measure the perplexity of a text file of any length. "-" is standard input."""
    name = text_files.display_name(file)
    text = text_files.decode(text_files.read_bytes(file, limit=None), name, encoding)
    model = source.load()
    model._require_language_head("score")
    stride = check_stride(stride, model.config.context_length)
    row = encode(model, text, bos=not no_bos)
    with progress("Scoring", len(row) - 1) as advance:
        totals = score_long_row(model, row, stride, advance)
    if as_json:
        print_json(totals._asdict())
        return
    print_facts(
        {
            "tokens": f"{totals.n_tokens:,}",
            "loss": f"{totals.loss:.4f} nats",
            "perplexity": f"{totals.perplexity:.2f}",
            "bits per byte": f"{totals.bits_per_byte:.4f}",
        }
    )
