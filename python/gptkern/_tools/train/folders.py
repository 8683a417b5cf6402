"""The files in a run's folder: what a run may write over, and what `--overwrite` removes."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gptkern._checkpoints import adapters
from gptkern._checkpoints.location import WEIGHT_FILES
from gptkern._tools.train import log, record
from gptkern._training import export, state_files

LAST = "last"  # the subfolder for the last weights, where those are not the best

_WEIGHTS = (*WEIGHT_FILES, *adapters.WEIGHT_FILES)
# The weights come last, so that after a kill the files that are left still show as a model's.
_OF_A_MODEL = (
    state_files.MANIFEST,
    *(n for n in export.FILE_NAMES if n not in _WEIGHTS),
    *_WEIGHTS,
)


def weights_file(folder: Path, is_adapter: bool) -> Path:
    return folder / (adapters.WEIGHT_FILES if is_adapter else WEIGHT_FILES)[0]


def has_state(folder: Path) -> bool:
    """Whether a run has saved its trainer there."""
    return bool(state_files.read_extra(folder))


def remove_state(folder: Path) -> None:
    state_files.remove_state(folder)


def require_vacant(folder: Path) -> None:
    if found := _present(folder, (*_OF_A_MODEL, log.NAME)):
        raise FileExistsError(
            f"{folder} already holds {found[-1].name}, which training would replace; give another "
            "folder, or --overwrite. To start from a model, name it with --model"
        )


def require_last_vacant(folder: Path) -> None:
    last = folder / LAST
    if _present(last, _OF_A_MODEL) or (os.path.lexists(last) and not last.is_dir()):
        raise FileExistsError(
            f"{last} is not this run's, and its last weights may go there; move it, or give "
            "another folder"
        )


def replaceable(folder: Path, inputs: Iterable[str], models: Iterable[str]) -> list[Path]:
    """The files of the run or the model in a folder, if the new run needs none of them.

    A name such as config.json or log.jsonl may be anyone's, so it counts only beside weights or
    the record of a run.
    """
    stored = record.stored(folder)
    own = _present(folder, _OF_A_MODEL) if stored or _present(folder, _WEIGHTS) else []
    if stored:
        own += _present(folder / LAST, _OF_A_MODEL if stored.get("has_last") else ())
        own += _present(folder, (log.NAME, record.NAME))
    for path in _present(folder, (*_OF_A_MODEL, log.NAME)):
        if path not in own:
            raise FileExistsError(
                f"{path} is not a model's or a run's, so --overwrite leaves it, but training "
                "would replace it; move it, or give another folder"
            )
    needed = [*map(Path, inputs), *(file for model in models for file in _files_at(Path(model)))]
    for path in filter(Path.is_file, own):
        if any(file.is_file() and path.samefile(file) for file in needed):
            raise ValueError(
                f"--overwrite would delete {path}, which this run reads; give another folder"
            )
    return own


def remove(folder: Path, files: list[Path]) -> None:
    remove_state(folder)
    for file in files:
        file.unlink(missing_ok=True)
    if any(file.parent != folder for file in files):
        with suppress(OSError):  # the user has put more there
            (folder / LAST).rmdir()


def _present(folder: Path, names: Iterable[str]) -> list[Path]:
    return [folder / name for name in names if os.path.lexists(folder / name)]


def _files_at(model: Path) -> list[Path]:
    """One that is named by a file may have its settings and its tokenizer beside that."""
    return _present(model.parent if model.is_file() else model, _OF_A_MODEL)
