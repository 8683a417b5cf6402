"""gptkern perplexity"""

from pathlib import Path

import click

from gptkern._base.files import check_destinations
from gptkern._cli import slips
from gptkern._cli.options import (
    ModelSource,
    encoding_option,
    json_option,
    model_options,
    no_bos_option,
    stride_option,
)
from gptkern._cli.output import note, print_facts, print_json, progress
from gptkern._cli.table_files import Writer, methods_option, output_option, verbatim_option
from gptkern._runtime.loaded import parts
from gptkern._scoring.perplexity import Totals, encode, score_long_row
from gptkern._scoring.windows import check_stride
from gptkern._studies import methods as describe
from gptkern._tables import text_files


@click.command()
@slips.files_argument("files")
@stride_option
@no_bos_option
@slips.allow_special_option
@encoding_option
@output_option
@verbatim_option
@methods_option
@json_option
@model_options
def perplexity(
    files: list[str],
    stride: int | None,
    no_bos: bool,
    allow_special: bool,
    encoding: str | None,
    output: Path | None,
    verbatim: bool,
    methods: bool,
    as_json: bool,
    source: ModelSource,
) -> None:
    """Measure how well the model predicts a text file.

    The perplexity is the exponential of the mean loss for a token; lower is better. FILES are files
    or folders, and "-" is standard input.

    \b
    Example:
      gptkern perplexity book.txt
    """
    writer = Writer(output, verbatim=verbatim, as_json=as_json)
    check_destinations([writer.path], map(Path, files))
    texts = [
        text_files.decode(text_files.read_bytes(file), text_files.display_name(file), encoding)
        for file in files
    ]
    model = source.load()
    network, codec = parts(model)
    network.require_language_head("score")
    stride = check_stride(stride, network.config.context_length)
    rows = [encode(codec, text, bos=not no_bos, allow_special=allow_special) for text in texts]
    slips.note_special(model, next(filter(codec.special_in, texts), ""), allow_special)
    with progress("Scoring", sum(len(row) - 1 for row in rows)) as advance:
        totals = [score_long_row(network, codec, row, stride, advance) for row in rows]
    if methods:
        note(describe.perplexity(model, source.tokenizer, not no_bos, stride))

    if len(files) > 1:
        named = ([file, *_cells(one)] for file, one in zip(files, totals, strict=True))
        writer.write("perplexity", ["file", *Totals._fields], named)
    elif output:
        writer.write("perplexity", Totals._fields, map(_cells, totals))
    elif as_json:
        print_json(totals[0]._asdict())
    else:
        _print(totals[0])


def _cells(totals: Totals) -> list[object]:
    return list(totals) if totals.n_tokens else [0, None, None, None]


def _print(totals: Totals) -> None:
    print_facts(
        {
            "tokens": f"{totals.n_tokens:,}",
            "loss": f"{totals.loss:.4f} nats",
            "perplexity": f"{totals.perplexity:.2f}",
            "bits per byte": f"{totals.bits_per_byte:.4f}",
        }
    )
