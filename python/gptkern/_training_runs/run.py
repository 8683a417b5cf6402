"""Starts a run in a folder, or goes on with the one that is there."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from gptkern._base import checks
from gptkern._base.files import check_folder
from gptkern._base.lock import locked
from gptkern._base.notes import note
from gptkern._checkpoints import adapters
from gptkern._checkpoints.places import Source, as_path
from gptkern._checkpoints.site import WEIGHT_FILES
from gptkern._runtime.memory import require_memory
from gptkern._tables import INPUT_FORMATS
from gptkern._tables.reader import Reader
from gptkern._training import saving, state
from gptkern._training_runs import log, record
from gptkern._training_runs.job import Job, prepare
from gptkern._training_runs.loop import Loop, Watcher
from gptkern._training_runs.options import Options, Start, file_names
from gptkern._training_runs.record import Progress, Record, TrainingResult
from gptkern._training_runs.validation import memory_needed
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

    It prints nothing. `callback` gets each line of the log, and may raise to save and stop.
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
    watcher: Watcher,
) -> TrainingResult:
    start.check(options)
    threads, save_every = checks.threads(threads), checks.number("--save-every", save_every, 0)
    if not files:
        raise ValueError("give at least one file to train on")
    # Looking first refuses at once, and leaves no lock file in a folder that is refused.
    earlier = _earlier(folder, options.given())
    job = prepare(files, valid, reader, options, start, earlier.plan if earlier else None)
    weights = folder / (adapters.WEIGHT_FILES if options.lora else WEIGHT_FILES)[0]
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if earlier := _earlier(folder, options.given()):
            _require_same(folder, earlier.other_inputs(job.record))
            if earlier.result:
                if not weights.exists():
                    raise FileNotFoundError(
                        f"the run in {folder} has finished, but its {weights.name} is gone; put "
                        "that back, or give another folder to train again"
                    )
                state.remove_state(folder)  # a kill may have come between the two
                note(f"the run in {folder} has finished already")
                return earlier.result
            job = dataclasses.replace(job, record=earlier)
        trainer, progress = _taken_up(folder, job, start, threads)
        # Only a lower loss than the best on record is saved, so that must be the folder's.
        if job.record.best and not (trainer.steps and weights.exists()):
            if trainer.steps:
                note(f"{weights} is gone, so the best weights from here on take its place")
            job.record.best, progress.validated_step = None, -1
        _require_room(trainer)
        record.save(folder, job.record)
        return Loop(folder, job, trainer, progress, watcher).run(save_every)


def _taken_up(folder: Path, job: Job, start: Start, threads: int) -> tuple[Trainer, Progress]:
    """At the last save, or else at the start."""
    if not (saved := state.read_extra(folder)):
        return job.new_trainer(threads), Progress()
    # An adapter's base may have moved. One on the hub stays at the commit that it had.
    base = start.model if start.model and os.path.exists(start.model) else None
    return Trainer.resume(folder, threads=threads, base=base), Progress(**saved)


def _earlier(folder: Path, options: Mapping[str, Any]) -> Record | None:
    """The record of the same run. Any other folder must hold nothing that a run would replace."""
    check_folder(folder)
    if earlier := record.load(folder):
        _require_same(folder, earlier.other_options(options))
        return earlier
    try:
        saving.check_target(folder, overwrite=False)
        if os.path.lexists(folder / log.NAME):
            raise FileExistsError
    except FileExistsError:
        raise FileExistsError(
            f"{folder} already holds a model or a log, which training would replace; give another "
            "folder, and to start from a model, name it with --model"
        ) from None
    return None


def _require_room(trainer: Trainer) -> None:
    try:
        require_memory(memory_needed(trainer), "training and a copy to validate", "float32")
    except MemoryError as error:
        raise MemoryError(f"{error}; --lora or --last-blocks needs less to fit") from None


def _require_same(folder: Path, differences: Iterable[str]) -> None:
    if listed := "; ".join(differences):
        raise ValueError(
            f"{folder} holds another run: {listed}. Repeat its command to go on with it, or give "
            "another folder"
        )
