"""Saves a run, so that a kill or a full disk at any moment leaves the last save or this one."""

import copy
import dataclasses
import os
from pathlib import Path

import numpy as np

from gptkern._base.errors import CheckpointError
from gptkern._base.files import atomic_files, sole_writer
from gptkern._base.notes import note
from gptkern._base.paths import Source
from gptkern._checkpoints import conversion
from gptkern._checkpoints.location import WEIGHT_FILES
from gptkern._checkpoints.tokenizers import TokenizerSource
from gptkern._training import export, state_files
from gptkern._training.setup import AdapterBase
from gptkern._training.train_state import TrainState


def check_target(folder: Source, overwrite: bool) -> Path:
    names = (*WEIGHT_FILES, *export.FILE_NAMES, state_files.MANIFEST)
    return conversion.check_vacant(folder, overwrite, names)


def save(
    state: TrainState,
    folder: Source,
    overwrite: bool,
    with_model: bool,
    with_state: bool,
    extra: object,
) -> Path:
    """Nothing is replaced until all is on disk, and the manifest goes last."""
    target = check_target(folder, overwrite)
    with state.turn, sole_writer(target):
        check_target(target, overwrite)  # another writer may have had its turn meanwhile
        _require_finite(state, with_state)
        if state.setup.base and not _outlasts_save(state.setup.base, target):
            state.setup = dataclasses.replace(state.setup, base=None)  # each save must now hold it
        if state.setup.base:
            _require_no_other_base(target)
        state = _with_available_tokenizer(state)
        contents = export.files(state, target) if with_model else export.renamed_base(state, target)
        names = [
            *(export.FILE_NAMES if with_model else contents),
            *[state_files.MANIFEST] * with_state,
        ]
        state_files.remove_unused(target)
        try:
            with atomic_files(target, names, None) as drafts:
                if with_state:
                    contents[state_files.MANIFEST] = [
                        state_files.write_tensors(state, target, extra)
                    ]
                conversion.write_files(contents, drafts, target)
        finally:
            state_files.remove_unused(target)
    return target


def _outlasts_save(base: AdapterBase, target: Path) -> bool:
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


def _with_available_tokenizer(state: TrainState) -> TrainState:
    """A download that fails must not cost the training. The next save tries again."""
    model = state.setup.model
    try:
        model.tokenizer.files()
    except CheckpointError as error:
        note(f"this save has no tokenizer, because of this: {error}")
        model = dataclasses.replace(model, tokenizer=TokenizerSource(model.origin.source, None))
        state = copy.copy(state)
        state.setup = dataclasses.replace(state.setup, model=model)
    return state


def _require_finite(state: TrainState, with_moments: bool) -> None:
    """A finite gradient can still overflow in the update. Such a save could not be opened."""
    moments = (state.first_moments, state.second_moments) if with_moments else ()
    for arrays in (state.weights, *moments):
        for name in state.setup.trainable:
            if not np.isfinite([arrays[name].min(), arrays[name].max()]).all():
                raise FloatingPointError(
                    f"training has overflowed in {name!r}, so nothing was saved; "
                    "resume from the last save with a lower learning rate"
                )
