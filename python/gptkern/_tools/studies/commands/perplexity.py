"""gptkern perplexity"""

from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click

from gptkern import Perplexity
from gptkern._base.files import check_destinations
from gptkern._base.options import among
from gptkern._inference.options import Scoring, Special
from gptkern._tools.cli.arguments import files_argument
from gptkern._tools.cli.flags import flags
from gptkern._tools.cli.model_flags import ModelSource, model_flags
from gptkern._tools.cli.output import (
    TOTALS,
    print_facts,
    print_json,
    print_note,
    progress,
    totals_of,
)
from gptkern._tools.cli.table_flags import Writer, table_flags
from gptkern._tools.inputs.documents import read_documents
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.studies import methods as describe


@click.command("perplexity")
@files_argument("files")
@click.option(
    "--column", metavar="NAME", show_default="text", help="A table's column of documents."
)
@flags(Scoring)
@flags(Special)
@table_flags
@describe.methods_flag
@model_flags
def command(
    files: list[str],
    column: str | None,
    output: Path | None,
    reader: Reader,
    verbatim: bool,
    methods: bool,
    as_json: bool,
    source: ModelSource,
    **options: Any,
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
    with progress("Scoring", None) as advance:
        options["progress"] = lambda done, total: advance(completed=done, total=total)
        scored = iter(model.perplexity(chain(*texts), **options))
    totals = [_pooled(list(islice(scored, len(some)))) for some in texts]
    if methods:
        scoring = among(Scoring, options)
        print_note(describe.perplexity(model, source, scoring, max(map(len, texts))))

    if len(files) > 1:
        named = ([file, *totals_of(one).values()] for file, one in zip(files, totals, strict=True))
        writer.write("perplexity", ["file", *TOTALS], named)
    elif output:
        writer.write("perplexity", TOTALS, [list(totals_of(totals[0]).values())])
    elif as_json:
        print_json(totals_of(totals[0]))
    else:
        _print(totals[0])


def _pooled(documents: Sequence[Perplexity]) -> Perplexity:
    return Perplexity(
        sum(one.n_tokens for one in documents),
        sum(one.n_bytes for one in documents),
        sum(one.nats for one in documents),
    )


def _print(totals: Perplexity) -> None:
    print_facts(
        {
            "tokens": f"{totals.n_tokens:,}",
            "loss": f"{totals.loss:.4f} nats",
            "perplexity": f"{totals.perplexity:.2f}",
            "bits per byte": f"{totals.bits_per_byte:.4f}",
        }
    )
