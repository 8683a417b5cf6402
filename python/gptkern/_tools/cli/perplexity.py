"""gptkern perplexity"""

from itertools import chain
from pathlib import Path

import click

from gptkern._base.files import check_destinations
from gptkern._inference.generation.prompts import note_special
from gptkern._inference.loaded import parts
from gptkern._inference.scoring.perplexity import Totals, count_scored, encode, pooled_totals
from gptkern._inference.scoring.windows import check_stride
from gptkern._tools.cli import slips
from gptkern._tools.cli.file_arguments import files_argument
from gptkern._tools.cli.options import (
    ModelSource,
    json_option,
    model_options,
    no_bos_option,
    stride_option,
)
from gptkern._tools.cli.output import note, print_facts, print_json, progress
from gptkern._tools.cli.table_files import (
    Writer,
    methods_option,
    output_option,
    reading_options,
    verbatim_option,
)
from gptkern._tools.inputs.documents import read_documents
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.studies import methods as describe


@click.command()
@files_argument("files")
@click.option(
    "--column", metavar="NAME", show_default="text", help="A table's column of documents."
)
@stride_option
@no_bos_option
@slips.allow_special_option
@output_option
@reading_options
@verbatim_option
@methods_option
@json_option
@model_options
def perplexity(
    files: list[str],
    column: str | None,
    stride: int | None,
    no_bos: bool,
    allow_special: bool,
    output: Path | None,
    reader: Reader,
    verbatim: bool,
    methods: bool,
    as_json: bool,
    source: ModelSource,
) -> None:
    """Measure how well the model predicts a file's text.

    The perplexity is the exponential of the mean loss for a token; lower is better. FILES are files
    or folders, and "-" is standard input. A table, such as JSON Lines, has a document in each row,
    and each is scored alone; --format text scores the raw file.

    \b
    Example:
      gptkern perplexity book.txt
    """
    writer = Writer(output, verbatim=verbatim, as_json=as_json)
    check_destinations([writer.path], map(Path, files))
    reader = reader.among(files)
    texts = [[one.text for one in read_documents(file, column, reader)] for file in files]
    model = source.load()
    network, codec = parts(model)
    network.require_language_head("score")
    stride = check_stride(stride, network.config.context_length)
    rows = [
        [encode(codec, text, bos=not no_bos, allow_special=allow_special) for text in some]
        for some in texts
    ]
    note_special(codec, chain(*texts), allow_special)
    with progress("Scoring", sum(map(count_scored, rows))) as advance:
        totals = [pooled_totals(network, some, stride, advance) for some in rows]
    if methods:
        note(describe.perplexity(model, source.tokenizer, not no_bos, stride, max(map(len, rows))))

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
