"""Saves a run, so that a kill or a full disk at any moment leaves the last save or this one."""

import copy
import dataclasses
import os
from pathlib import Path

import numpy as np

from gptkern._base.errors import CheckpointError
from gptkern._base.files import atomic_files, sole_writer
from gptkern._base.notes import note
from gptkern._checkpoints import conversion
from gptkern._checkpoints.places import Source
from gptkern._checkpoints.site import WEIGHT_FILES
from gptkern._checkpoints.tokenizers import TokenizerSource
from gptkern._training import export, state
from gptkern._training.run import Run
from gptkern._training.setup import Base


def check_target(folder: Source, overwrite: bool) -> Path:
    names = (*WEIGHT_FILES, *export.FILE_NAMES, state.MANIFEST)
    return conversion.check_vacant(folder, overwrite, names)


def save(
    run: Run, folder: Source, overwrite: bool, with_model: bool, with_state: bool, extra: object
) -> Path:
    """Nothing is replaced until all is on disk, and the manifest goes last."""
    target = check_target(folder, overwrite)
    with run.turn, sole_writer(target):
        check_target(target, overwrite)  # another writer may have had its turn meanwhile
        _require_finite(run)
        if run.setup.base and not _outlasts_save(run.setup.base, target):
            run.setup = dataclasses.replace(run.setup, base=None)  # each save must now hold it
        if run.setup.base:
            _require_no_other_base(target)
        run = _with_available_tokenizer(run)
        contents = export.files(run, target) if with_model else export.renamed_base(run, target)
        names = [*(export.FILE_NAMES if with_model else contents), *[state.MANIFEST] * with_state]
        state.remove_unused(target)
        try:
            with atomic_files(target, names, None) as drafts:
                if with_state:
                    contents[state.MANIFEST] = [state.write_tensors(run, target, extra)]
                conversion.write_files(contents, drafts, target)
        finally:
            state.remove_unused(target)
    return target


def _outlasts_save(base: Base, target: Path) -> bool:
    """A folder may be about to be replaced, or have changed or gone since the run began."""
    if not os.path.isabs(base.source):
        return True
    # On Windows, no relative path leads to another drive.
    same_drive = Path(base.source).parent.resolve().drive == target.resolve().drive
    return same_drive and base.is_unchanged and not target.samefile(base.source)


def _require_no_other_base(target: Path) -> None:
    """Whole weights beside an adapter count as its base, and a save replaces only its own kinds."""
    for name in WEIGHT_FILES:
        if name not in export.FILE_NAMES and os.path.lexists(target / name):
            raise FileExistsError(
                f"{target} holds {name}, to which the adapter would be applied in place of its "
                "base; give another folder"
            )


def _with_available_tokenizer(run: Run) -> Run:
    """A download that fails must not cost the training. The next save tries again."""
    model = run.setup.model
    try:
        model.tokenizer.files()
    except CheckpointError as error:
        note(f"this save has no tokenizer, because of this: {error}")
        model = dataclasses.replace(model, tokenizer=TokenizerSource(model.origin.source, None))
        run = copy.copy(run)
        run.setup = dataclasses.replace(run.setup, model=model)
    return run


def _require_finite(run: Run) -> None:
    """A finite gradient can still overflow in the update. Such a save could not be opened."""
    for arrays in (run.weights, run.first_moments, run.second_moments):
        for name in run.setup.trainable:
            if not np.isfinite([arrays[name].min(), arrays[name].max()]).all():
                raise FloatingPointError(
                    f"training has overflowed in {name!r}, so nothing was saved; "
                    "resume from the last save with a lower learning rate"
                )
