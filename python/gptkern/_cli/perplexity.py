"""gptkern perplexity"""

import click

from gptkern._cli import slips
from gptkern._cli.options import (
    ModelSource,
    encoding_option,
    json_option,
    model_options,
    no_bos_option,
    stride_option,
)
from gptkern._cli.output import print_facts, print_json, progress
from gptkern._runtime.loaded import parts
from gptkern._scoring.perplexity import encode, score_long_row
from gptkern._scoring.windows import check_stride
from gptkern._tables import text_files


@click.command()
@slips.file_argument("file")
@stride_option
@no_bos_option
@slips.allow_special_option
@encoding_option
@json_option
@model_options
def perplexity(
    file: str,
    stride: int | None,
    no_bos: bool,
    allow_special: bool,
    encoding: str | None,
    as_json: bool,
    source: ModelSource,
) -> None:
    """Measure the perplexity of a text file. "-" is standard input."""
    name = text_files.display_name(file)
    text = text_files.decode(text_files.read_bytes(file), name, encoding)
    model = source.load()
    network, codec = parts(model)
    network.require_language_head("score")
    stride = check_stride(stride, network.config.context_length)
    row = encode(codec, text, bos=not no_bos, allow_special=allow_special)
    slips.note_special(model, text, allow_special)
    with progress("Scoring", len(row) - 1) as advance:
        totals = score_long_row(network, codec, row, stride, advance)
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
