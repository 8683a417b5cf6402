"""gptkern cloze"""

import math
from collections.abc import Sequence
from pathlib import Path

import click

from gptkern import GPT2
from gptkern._base.files import check_destinations
from gptkern._tools.cli.model_flags import ModelSource, model_flags
from gptkern._tools.cli.output import print_note, progress
from gptkern._tools.cli.table_flags import Writer, table_flags
from gptkern._tools.inputs.folders import files_in
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.inputs.table import carried_names
from gptkern._tools.studies import methods as describe
from gptkern._tools.studies.cloze import (
    cloze_notes,
    probability_cell,
    read_contexts,
    read_texts,
    target_cells,
)
from gptkern._tools.studies.scoring import note_special, score_each
from gptkern._tools.studies.texts import check_words

_Results = list[list[list[object]]]  # for each input row, the new cells of each of its result rows


@click.command("cloze")
@click.argument("file")
@click.option(
    "--context",
    metavar="NAME",
    required=True,
    help="The column of contexts. A blank, __, ends one.",
)
@click.option("--target", metavar="NAME", help="The column of words to give the probability of.")
@click.option(
    "-k",
    type=click.IntRange(1),
    metavar="N",
    show_default="10, without --target",
    help="List the N likeliest words of each context.",
)
@table_flags
@describe.methods_flag
@model_flags
def command(
    file: str,
    context: str,
    target: str | None,
    k: int | None,
    output: Path | None,
    reader: Reader,
    verbatim: bool,
    methods: bool,
    as_json: bool,
    source: ModelSource,
) -> None:
    """Give the probability of the word that fills a blank.

    FILE is a table with a column of contexts, such as "She spread the bread with ___". A FILE of
    "-" is standard input.

    \b
    Examples:
      gptkern cloze cloze.csv --context frame --target answer
      gptkern cloze cloze.csv --context frame -k 5
    """
    if target is not None and k is not None:
        raise click.UsageError("--target and -k give different tables; run the command for each")
    writer = Writer(output, verbatim=verbatim, as_json=as_json)
    check_destinations([writer.path], map(Path, files_in([file])))
    wanted = [context] if target is None else [context, target]
    table = reader.read(file, wanted)
    before, after = table.find_texts(context), None if target is None else table.find(target)
    if before == after:
        raise click.UsageError("--context and --target name the same column")
    check_words(table, [table.find(name) for name in wanted])
    contexts = read_contexts(table, before)
    own = ("rank", "word", "probability") if target is None else ("probability", "bits")
    columns = [*carried_names(table.columns, own), *own]
    k = (k or 10) if target is None else 1
    writer.check_fits(columns, (row.cells for row in table.rows for _ in range(k)))
    for message in cloze_notes(table, before, after):
        print_note(message)

    model = source.load()
    if after is None:
        results = _likeliest(model, contexts, k)
    else:
        results = _probabilities(model, contexts, read_texts(table, after))
    if methods:
        print_note(describe.cloze(model, source))
    paired = zip(table.rows, results, strict=True)
    writer.write("cloze", columns, ([*row.cells, *new] for row, some in paired for new in some))


def _probabilities(model: GPT2, contexts: Sequence[str], words: Sequence[str]) -> _Results:
    pairs = list(zip(contexts, words, strict=True))
    asked = [pair for pair in pairs if pair[1]]
    logprobs = score_each(model, asked, lambda batch: model.cloze(batch, log=True))
    known = dict(zip(asked, logprobs, strict=True))
    return [[target_cells(known.get(pair, math.nan))] for pair in pairs]


def _likeliest(model: GPT2, contexts: Sequence[str], k: int) -> _Results:
    known: dict[str, list[list[object]]] = {context: [] for context in contexts}
    note_special(model, known)
    with progress("Searching", len(known)) as advance:
        for context, rows in known.items():
            for rank, (word, probability) in enumerate(model.next_words(context, k), 1):
                rows.append([rank, word, probability_cell(probability)])
            advance(1)
    return [known[context] for context in contexts]
