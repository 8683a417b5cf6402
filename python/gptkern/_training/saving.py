"""Saves a run, so that a kill or a full disk at any moment leaves the last save or this one."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from gptkern._base.files import atomic_files, sole_writer
from gptkern._checkpoints import conversion
from gptkern._checkpoints.places import Source
from gptkern._training import export, state
from gptkern._training.run import Run


def check_target(folder: Source, overwrite: bool) -> Path:
    return conversion.check_vacant(folder, overwrite, (*export.FILE_NAMES, state.MANIFEST))


def save(
    run: Run, folder: Source, overwrite: bool, with_model: bool, with_state: bool, extra: object
) -> Path:
    """Nothing is replaced until all is on disk, and the manifest goes last."""
    target = check_target(folder, overwrite)
    with run.turn, sole_writer(target):
        check_target(target, overwrite)  # another writer may have had its turn meanwhile
        _require_finite(run)
        base = run.setup.base
        if base and os.path.isdir(base.source) and target.samefile(base.source):
            # The base is about to be replaced, so from now on each save must hold it.
            run.setup = dataclasses.replace(run.setup, base=None)
        names = [*export.FILE_NAMES * with_model, *[state.MANIFEST] * with_state]
        state.remove_unused(target)
        try:
            with atomic_files(target, names, None) as drafts:
                contents = export.files(run, target) if with_model else {}
                if with_state:
                    contents[state.MANIFEST] = [state.write_tensors(run, target, extra)]
                conversion.write_files(contents, drafts, target)
        finally:
            state.remove_unused(target)
    return target


def _require_finite(run: Run) -> None:
    """A finite gradient can still overflow in the update. Such a save could not be opened."""
    for arrays in (run.weights, run.first_moments, run.second_moments):
        for name in run.setup.trainable:
            if not np.isfinite([arrays[name].min(), arrays[name].max()]).all():
                raise FloatingPointError(
                    f"training has overflowed in {name!r}, so nothing was saved; "
                    "resume from the last save with a lower learning rate"
                )
