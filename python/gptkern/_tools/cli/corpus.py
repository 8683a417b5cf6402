"""gptkern corpus"""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path

import click

from gptkern._base.files import check_destinations, check_folder
from gptkern._inference.scoring.windows import check_stride
from gptkern._tools.cli.file_arguments import with_wildcards
from gptkern._tools.cli.options import PATH, ModelSource, model_options, stride_option
from gptkern._tools.cli.output import counted, note, progress
from gptkern._tools.corpus import manifest
from gptkern._tools.corpus.folder import Scores
from gptkern._tools.corpus.job import Job, Runner, survey_input
from gptkern._tools.corpus.local import LocalRunner
from gptkern._tools.corpus.manifest import Options
from gptkern._tools.corpus.rows import first_record, key_of


@click.command()
@click.argument("files", nargs=-1, required=True, type=PATH, callback=with_wildcards)
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=PATH,
    metavar="FOLDER",
    help="The job's folder.",
)
@click.option("--field", default="text", metavar="NAME", help="The field that holds the text.")
@click.option("--id-field", default="id", metavar="NAME", help="The field to copy as the row's id.")
@click.option(
    "--max-tokens", type=click.IntRange(1), metavar="N", help="Score only a text's first N tokens."
)
@stride_option
@click.option(
    "--part-bytes",
    type=click.IntRange(1, 2**28),
    default=2**18,
    metavar="N",
    help="The input for one part: the most work that an interruption can lose.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@click.option("--plot", type=PATH, metavar="IMAGE", help="Plot a histogram of the perplexities.")
@model_options
def corpus(
    files: tuple[Path, ...],
    folder: Path,
    field: str,
    id_field: str,
    max_tokens: int | None,
    stride: int | None,
    part_bytes: int,
    scheduler: str | None,
    plot: Path | None,
    source: ModelSource,
) -> None:
    """Score many documents, in a job that can be resumed.

    FILES are JSON Lines, with a document on each line: plain, .gz or .zst. Run the same command
    again to resume.

    \b
    Example:
      gptkern corpus documents.jsonl.gz -o scores
    """
    if plot:
        from gptkern._tools.cli import plot_file
        from gptkern._tools.corpus.histogram import histogram

        plot_file.check_name(plot)
        if plot.resolve() in (folder.resolve(), *folder.resolve().parents):
            raise click.UsageError(f"--plot {plot} is the job's folder; give it a file of its own")
        if folder.exists() or plot.parent.resolve() != folder.resolve():  # or it is yet to be made
            check_destinations([plot], files)
    is_new = not os.path.exists(folder / manifest.NAME)
    if is_new:
        check_folder(folder)
    inputs = []
    with progress("Reading", len(files)) as advance:
        for file in files:
            inputs.append(survey_input(file, part_bytes))
            advance(1)
    record = first_record(files, field) if is_new else None
    if record is not None and id_field != "id" and key_of(record, id_field) not in record:
        note(f"the first text has no field {id_field!r}, so its id is null")

    with _start_runner(source, scheduler) as runner:
        model, context_length = runner.describe()
        stride = check_stride(stride, context_length)
        options = Options(field, id_field, max_tokens, stride, part_bytes)
        with (
            Job.open(folder, inputs, model, options) as job,
            progress("Scoring", sum(shard.survey.n_bytes for shard in inputs)) as advance,
        ):
            written = job.run(runner, advance)

    scores = Scores.open(folder)
    _report(scores, written)
    if plot:
        plot_file.save(histogram(scores.perplexities()), plot)


def _start_runner(source: ModelSource, scheduler: str | None) -> AbstractContextManager[Runner]:
    arguments = asdict(source)
    if scheduler is None:
        return nullcontext(LocalRunner(**arguments))
    from gptkern._tools.corpus.cluster import connect

    for name in ("model", "tokenizer", "adapter"):  # workers have working folders of their own
        if arguments[name] and Path(arguments[name]).exists():
            arguments[name] = str(Path(arguments[name]).absolute())
    return connect(scheduler, arguments)


def _report(scores: Scores, written: int) -> None:
    inputs = scores.manifest.inputs
    n_lines, n_parts = sum(i.n_lines for i in inputs), sum(i.n_parts for i in inputs)
    note(f"{counted(n_lines, 'line')} in {counted(n_parts, 'part')}, {written:,} of them new")
    failed = (row for row in scores.rows() if row.error)
    if first := next(failed, None):
        count = counted(1 + sum(1 for _ in failed), "line")
        note(f"{count} with an error, the first being {first.file}:{first.line}: {first.error}")
