"""Writing a file so that its name never stands for half of it."""

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import combinations
from pathlib import Path
from typing import BinaryIO

from gptkern._base.system import system
from gptkern._base.termination import unwinding_on_termination

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_UNFINISHED = ".unfinished-"


def check_destinations(paths: Iterable[Path | None], inputs: Iterable[Path] = ()) -> None:
    """`check_destination` for all of a command's outputs, of which no two may be one file.

    None stands for an output that was not asked for.
    """
    wanted, inputs = [path for path in paths if path is not None], list(inputs)
    for path in wanted:
        check_destination(path, inputs)
    for one, other in combinations(wanted, 2):
        both_exist = one.exists() and other.exists()
        if one.samefile(other) if both_exist else _real(one) == _real(other):
            names = f"{one} is named twice" if one == other else f"{one} and {other} are one file"
            raise ValueError(f"{names}; the outputs each need a file of their own")


def check_destination(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Finds out before a long job, and not after it, that its result has nowhere to go."""
    if problem := system.name_problem(path):
        raise ValueError(f"cannot write {path}: {problem}")
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if system.descriptor_named(path) is None:
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(f"cannot write {path}: permission denied")
        if not _is_stream(path):
            _check_replaceable(path)
    if path.is_file() and any(other.is_file() and path.samefile(other) for other in inputs):
        raise ValueError(f"writing {path} would overwrite an input; give another name")


def check_standard_output(others: Iterable[Path]) -> None:
    """The shell may have sent it to one of the command's inputs, or to another of its outputs."""
    for other in others:
        if other.exists() and os.path.samestat(os.fstat(1), other.stat()):
            raise ValueError(
                f"standard output goes to {other}, which would overwrite an input or another "
                "output; give it a file of its own"
            )


def check_folder(folder: Path) -> None:
    """`check_destination` for a folder of results, which is made if it is not there."""
    if problem := system.name_problem(folder):
        raise ValueError(f"cannot write in {folder}: {problem}")
    paths = (folder, *folder.absolute().parents)
    nearest = next(filter(os.path.lexists, paths), paths[-1])  # on Windows, a drive may be absent
    if not nearest.is_dir():
        raise NotADirectoryError(f"cannot write in {folder}: {nearest} is not a folder")
    if not system.may_write_in(nearest):
        raise PermissionError(f"cannot write in {folder}: permission denied")


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Yields a hidden draft, which takes the place of `path` once it is whole and on disk.

    A pipe or a device is written to directly. If a pipe's reader leaves, the block ends quietly.
    """
    check_destination(path)
    descriptor = system.descriptor_named(path)
    if descriptor is not None or _is_stream(path):
        # Opened again by name, the file behind `>> file` would be emptied.
        opened = path if descriptor is None else os.dup(descriptor)
        with _naming(path), suppress(BrokenPipeError), open(opened, "wb") as stream:
            yield stream
        return
    target = _real(path)
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.draft")
    with _naming(path), unwinding_on_termination():
        try:
            with draft.open("xb") as file:
                _copy_permissions(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            system.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def atomic_files(
    folder: Path, names: Sequence[str], check: Callable[[], object] | None
) -> Iterator[Path]:
    """Yields a hidden folder, whose files then replace those of `folder` in the order of `names`.

    A name that the block did not write is removed from `folder`. Writers take turns to replace
    the files, and each first calls `check`, since another may have filled the folder meanwhile.
    Within `sole_writer` none can have, and `check` is None.
    """
    check_folder(folder)
    drafts = folder / f"{_UNFINISHED}{secrets.token_hex(4)}"
    with _naming(folder), unwinding_on_termination():
        try:
            drafts.mkdir(system.DRAFTS_MODE, parents=True)
            yield drafts
            for draft in drafts.iterdir():
                with draft.open("r+b") as file:  # Windows syncs only what is open for writing
                    os.fsync(file.fileno())
                _copy_permissions(folder / draft.name, draft)
            with system.turn_in(folder) if check else nullcontext():
                if check:
                    check()
                for name in names:  # a refusal halfway would leave a mixture of old and new
                    _check_not_held(folder / name)
                for name in names:
                    if (drafts / name).exists():
                        system.replace(drafts / name, folder / name)
                    else:
                        (folder / name).unlink(missing_ok=True)
        finally:
            shutil.rmtree(drafts, ignore_errors=True)


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Keeps the folder's turn for a whole block, and first removes what killed writers left."""
    with _naming(folder), unwinding_on_termination():
        folder.mkdir(parents=True, exist_ok=True)
        with system.turn_in(folder):
            for drafts in folder.glob(f"{_UNFINISHED}*"):
                shutil.rmtree(drafts, ignore_errors=True)
            yield


def write_error(name: object, cause: OSError) -> OSError:
    """The system's own error for a failed write does not say which file it was."""
    error = OSError(f"cannot write {name}: {cause.strerror}")
    error.errno = cause.errno
    return error


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # Other errors may come from what the block reads. One without `strerror` is named already.
        if error.errno in _NO_ROOM and error.strerror:
            raise write_error(path, error) from error
        raise


def _check_replaceable(path: Path) -> None:
    """A draft is made beside the file and renamed, and it is the folder that must allow both."""
    target = _real(path)
    folder = target.parent if path.is_symlink() else path.parent
    if not folder.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {folder}")
    if not system.may_write_in(folder):
        raise PermissionError(f"cannot write {path}: permission denied in the folder {folder}")
    _check_not_held(target)


def _check_not_held(file: Path) -> None:
    if file.is_file() and (problem := system.replacement_problem(file)):
        raise PermissionError(f"cannot write {file}: {problem}")


def _copy_permissions(old: Path, new: Path) -> None:
    if old.is_file():
        system.copy_permissions(old, new)


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
