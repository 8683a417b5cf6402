"""Starts a run in a folder, or goes on with the one that is there."""

import dataclasses
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from gptkern._base import checks
from gptkern._base.files import check_folder
from gptkern._base.lock import locked
from gptkern._base.memory import require_memory
from gptkern._base.notes import note
from gptkern._base.paths import Source, as_path
from gptkern._checkpoints import adapters
from gptkern._checkpoints.location import WEIGHT_FILES
from gptkern._tools.inputs import INPUT_FORMATS
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.train import folders, log, record
from gptkern._tools.train.job import Job, prepare
from gptkern._tools.train.loop import LEAST_RISE, Loop, Watcher
from gptkern._tools.train.options import Options, Start, file_names
from gptkern._tools.train.record import Progress, Record, TrainingResult
from gptkern._tools.train.validation import memory_needed
from gptkern._training import state_files
from gptkern.tokenizer import Tokenizer
from gptkern.trainer import Trainer

SAVE_EVERY = 300.0


def train(
    files: Source | Iterable[Source],
    folder: Source,
    *,
    model: Source | None = None,
    new: bool = False,
    layers: int | None = None,
    heads: int | None = None,
    width: int | None = None,
    characters: bool = False,
    context: int | None = None,
    column: str | None = None,
    label: str | None = None,
    prompt: str | None = None,
    response: str | None = None,
    valid: Source | Iterable[Source] | None = None,
    allow_special: bool = False,
    steps: int | None = None,
    epochs: float | None = None,
    batch: int | None = None,
    lr: float | None = None,
    lora: int | None = None,
    last_blocks: int | None = None,
    full: bool = False,
    dropout: float = 0.0,
    seed: int = 0,
    dtype: str = "float32",
    keep_weights: str = "best",
    overwrite: bool = False,
    threads: int | None = None,
    save_every: float = SAVE_EVERY,
    format: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
    revision: str | None = None,
    n_heads: int | None = None,
    tokenizer: Tokenizer | Source | None = None,
    subfolder: Source | None = None,
    filename: Source | None = None,
    adapter: Source | None = None,
    activation: str | None = None,
) -> TrainingResult:
    """What `gptkern train` does, with its flags as keywords. The same call again resumes it.

    It prints nothing. `callback` gets each line of the log, with any sample, and may raise to
    save and stop.
    The options from `revision` on say how to read `model`, as in `GPT2.from_pretrained`.
    """
    options, start = Options.among(locals()), Start.among(locals())
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function, not {checks.describe(callback)}")
    return run(
        file_names("files", files),
        file_names("valid", valid),
        as_path("folder", folder, "a path"),
        Reader(checks.choice("format", format, (*INPUT_FORMATS, None)), encoding, sheet),
        options,
        start,
        threads,
        save_every,
        checks.flag("--overwrite", overwrite),
        Watcher(callback),
    )


def run(
    files: list[str],
    valid: list[str],
    folder: Path,
    reader: Reader,
    options: Options,
    start: Start,
    threads: int | None,
    save_every: float,
    overwrite: bool,
    watcher: Watcher,
) -> TrainingResult:
    start.check(options)
    threads, save_every = checks.threads(threads), checks.number("--save-every", save_every, 0)
    if not files:
        raise ValueError("give at least one file to train on")
    valid = [] if options.valid else valid
    # Looking first refuses at once, and leaves no lock file in a folder that is refused.
    check_folder(folder)
    earlier = None if overwrite else _earlier(folder, options)
    is_begun = earlier and options.characters and state_files.read_extra(folder)
    characters = Trainer.resume(folder, threads=1).tokenizer if is_begun else None
    job = prepare(files, valid, reader, options, start, earlier, characters)
    if overwrite:
        _replaceable(folder, job, [*files, *valid])
    elif earlier:
        _require_same(folder, earlier.other_inputs(job.record))
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if not overwrite and (earlier := _earlier(folder, options)):
            _require_same(folder, earlier.other_inputs(job.record))
            if earlier.version < record.VERSION:
                earlier = _upgraded(folder, earlier, job)
            if earlier.result:
                return _judged(folder, _finished(folder, job, earlier.result))
            job = dataclasses.replace(job, record=earlier)
        saved = state_files.read_extra(folder) if earlier else None
        trainer = _resumed(folder, start, threads) if saved else job.new_trainer(threads)
        progress = Progress.among(saved) if saved else Progress()
        if job.labels:
            trainer._set_text_rule(job.text_rule)
        _require_room(trainer)
        if overwrite:  # only now that nothing is left to refuse
            folders.remove(folder, _replaceable(folder, job, [*files, *valid]))
        _match_folder(folder, job, trainer, progress)
        record.save(folder, job.record)
        loop = Loop(folder, job, trainer, progress, watcher)
        return _judged(folder, loop.run(save_every, overwrite))


def _earlier(folder: Path, options: Options) -> Record | None:
    """The record of the same run. Any other folder must hold nothing that a run would replace."""
    if earlier := record.load(folder):
        _require_same(folder, earlier.other_options(options.given()))
    else:
        folders.require_vacant(folder)
    if options.may_keep_both and not (earlier and (earlier.has_last or earlier.result)):
        folders.require_last_vacant(folder)
    return earlier


def _replaceable(folder: Path, job: Job, inputs: list[str]) -> list[Path]:
    files = folders.replaceable(folder, inputs, job.sources)
    if job.options.may_keep_both and all(file.parent == folder for file in files):
        folders.require_last_vacant(folder)
    return files


def _upgraded(folder: Path, old: Record, job: Job) -> Record:
    """A run of version 1 goes on by its own plan, with the data as it is read today."""
    first = next(log.read(folder), {})
    start_loss = first.get("valid_loss")  # a run's first line is a step's, or the one before any
    new = dataclasses.replace(job.record, plan=old.plan)
    is_corrected = job.is_regrouped or any(old.other_tokens(new))
    if is_corrected:
        note(
            f"an earlier gptkern began the run in {folder}, and got other rows from its files; "
            + (
                "--overwrite trains it again"
                if old.result
                else "it goes on with today's, and chooses its best weights afresh"
            )
        )
    if old.result:
        new.result = dataclasses.replace(old.result, start_loss=start_loss)
    elif is_corrected:
        new.plan = dataclasses.replace(old.plan, valid_rows=job.record.plan.valid_rows)
    else:
        new.best, new.start_loss = old.best, start_loss
    return new


def _finished(folder: Path, job: Job, result: TrainingResult) -> TrainingResult:
    if not (weights := _weights(folder, job)).exists():
        raise FileNotFoundError(
            f"the run in {folder} has finished, but its {weights.name} is gone; put that back, or "
            "train again with --overwrite"
        )
    state_files.remove_state(folder)  # a kill may have come between the two
    note(f"the run in {folder} has finished already")
    return result


def _judged(folder: Path, result: TrainingResult) -> TrainingResult:
    first, kept = result.start_loss, result.valid_loss
    if first is not None and kept is not None and kept > first + LEAST_RISE:
        note(
            f"the validation loss rose in training, from {first:.3f} to {kept:.3f}, so the model "
            f"in {folder} is worse on this data than the one that it began as; try more data, "
            "fewer steps or a lower --lr"
        )
    return result


def _resumed(folder: Path, start: Start, threads: int) -> Trainer:
    """An adapter's base may have moved. One on the hub stays at the commit that it had."""
    base = start.model if start.model and os.path.exists(start.model) else None
    return Trainer.resume(folder, threads=threads, base=base)


def _match_folder(folder: Path, job: Job, trainer: Trainer, progress: Progress) -> None:
    """Only a lower loss than the best on record is saved, so that must be the folder's."""
    weights = _weights(folder, job)
    if not (trainer.steps and weights.exists()):
        if trainer.steps and job.record.best:
            note(f"{weights} is gone, so the best weights from here on take its place")
        job.record.best = None
    elif job.options.lora:  # tells those weights, which may stay the best, where their base is now
        trainer._save(folder, overwrite=True, model=False, state=False)
    if job.record.best is None:
        progress.validated_step = -1


def _weights(folder: Path, job: Job) -> Path:
    return folder / (adapters.WEIGHT_FILES if job.options.lora else WEIGHT_FILES)[0]


def _require_room(trainer: Trainer) -> None:
    try:
        require_memory(memory_needed(trainer), "training and a copy to validate", "float32")
    except MemoryError as error:
        raise MemoryError(f"{error}; --lora or --last-blocks needs less to fit") from None


def _require_same(folder: Path, differences: Iterable[str]) -> None:
    if listed := "; ".join(differences):
        raise ValueError(
            f"{folder} holds another run: {listed}. Repeat its command to go on with it, or give "
            "another folder, or --overwrite"
        )
