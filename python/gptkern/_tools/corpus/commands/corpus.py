"""gptkern corpus"""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gptkern._base import checks
from gptkern._base.files import check_folder
from gptkern._base.options import Wording, checked
from gptkern._tools.cli import plot_file
from gptkern._tools.cli.arguments import PATH, with_wildcards
from gptkern._tools.cli.flags import flags, usage_errors
from gptkern._tools.cli.model_flags import ModelSource, model_flags
from gptkern._tools.cli.output import counted, print_note, progress
from gptkern._tools.corpus import manifest
from gptkern._tools.corpus.finished_job import FinishedJob
from gptkern._tools.corpus.job import Job, Runner
from gptkern._tools.corpus.local import LocalRunner
from gptkern._tools.corpus.options import CorpusOptions
from gptkern._tools.corpus.rows import first_record
from gptkern._tools.corpus.shards import surveyed
from gptkern._tools.inputs.fields import MISSING, field_of
from gptkern._tools.inputs.folders import files_in
from gptkern._tools.inputs.reader import InputOptions, Reader
from gptkern._tools.inputs.streams import Stream, streamed_form


@click.command("corpus")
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
@flags(CorpusOptions)
@flags(InputOptions)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@plot_file.plot_flag("Plot a histogram of the perplexities.")
@model_flags
def command(
    files: tuple[Path, ...],
    folder: Path,
    scheduler: str | None,
    plot: Path | None,
    source: ModelSource,
    **values: Any,
) -> None:
    """Score many documents, in a job that can be resumed.

    FILES are tables with a document in each row, plain texts, or folders of them. JSON Lines and
    Parquet may have any size. Run the same command again to resume.

    \b
    Example:
      gptkern corpus documents.jsonl.gz -o scores
    """
    with usage_errors():
        options = checked(CorpusOptions, values, Wording(CorpusOptions, flags=True))
    names = files_in(map(str, files), folder)
    if plot:
        plot_file.check_beside(plot, folder, map(Path, names))
    is_new = not os.path.exists(folder / manifest.NAME)
    if is_new:
        check_folder(folder)
    reader = Reader(checked(InputOptions, values)).among(names)
    earlier = [] if is_new else manifest.load(folder).inputs
    inputs = []
    with progress("Reading", len(names)) as advance:
        for stream in _streams(names, reader, options, earlier):
            inputs.append(surveyed(stream, options["part_bytes"]))
            advance(1)
    if [shard.stream.reader.options["format"] for shard in inputs] == ["text"]:
        print_note(f"{names[0]} is plain text, and so one document; --field names a table's column")
    record = first_record((one.stream for one in inputs), options["field"]) if is_new else None
    id_field = options["id_field"]
    if record is not None and id_field != "id" and field_of(record, id_field) is MISSING:
        print_note(f"the first text has no field {id_field!r}, so its id is null")

    with _start_runner(source, scheduler) as runner:
        model, context_length = runner.describe()
        options["stride"] = checks.stride(options["stride"], context_length)
        with (
            Job.open(folder, inputs, model, options) as job,
            progress("Scoring", sum(shard.survey.n_bytes for shard in inputs)) as advance,
        ):
            written = job.run(runner, advance)

    finished = FinishedJob.open(folder)
    _report(finished, written)
    if plot:
        from gptkern._tools.corpus.histogram import histogram

        plot_file.save(histogram(finished.perplexities()), plot)


def _streams(
    names: Sequence[str],
    reader: Reader,
    options: CorpusOptions,
    earlier: Sequence[manifest.ShardRecord],
) -> Iterator[Stream]:
    """A job that goes on reads each file in the format that it began with."""
    is_named = click.get_current_context().get_parameter_source("field") != ParameterSource.DEFAULT
    for index, name in enumerate(names):
        if name == "-" or (os.path.exists(name) and not os.path.isfile(name)):
            raise ValueError(f"{name} is not a file; a job reads its inputs more than once")
        form = None
        if index < len(earlier) and Path(earlier[index].file).name == Path(name).name:
            form = None if reader.options["format"] else earlier[index].read_as.get("format")
        form = form or streamed_form(name, reader, [options["field"]] * is_named)
        own = reader._replace(options={**reader.options, "format": form})
        yield Stream(Path(name), own, (options["field"], options["id_field"]))


def _start_runner(source: ModelSource, scheduler: str | None) -> AbstractContextManager[Runner]:
    if scheduler is None:
        return nullcontext(LocalRunner(source))
    from gptkern._tools.corpus.cluster import connect

    options = source.options.copy()
    options["tokenizer"], options["adapter"] = map(
        _absolute, (options["tokenizer"], options["adapter"])
    )
    return connect(scheduler, ModelSource(_absolute(source.name), options))


def _absolute(name: Any) -> Any:
    """Workers have working folders of their own."""
    return str(Path(name).absolute()) if name and os.path.exists(name) else name


def _report(finished: FinishedJob, written: int) -> None:
    inputs = finished.manifest.inputs
    n_lines, n_parts = sum(i.n_lines for i in inputs), sum(i.n_parts for i in inputs)
    print_note(f"{counted(n_lines, 'line')} in {counted(n_parts, 'part')}, {written:,} of them new")
    failed = (row for row in finished.rows() if row.error)
    if first := next(failed, None):
        count = counted(1 + sum(1 for _ in failed), "line")
        print_note(
            f"{count} with an error, the first being {first.file}:{first.line}: {first.error}"
        )
