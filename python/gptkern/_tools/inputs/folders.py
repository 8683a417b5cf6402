"""The files that a folder stands for."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from gptkern._base.notes import note
from gptkern._tools.inputs.formats import names_a_table
from gptkern._tools.inputs.records import Records
from gptkern._tools.inputs.table import check_count, listing

MAX_FILES = 1_000_000
# Hidden files, also those of Windows and of an open workbook, and Spark's and Dask's records.
_NO_DATA = re.compile(r"\.|~\$|(Thumbs\.db|desktop\.ini|_SUCCESS|(_common)?_metadata)\Z")
_ABOUT_DATA = re.compile(r"(readme|licen[cs]e)(\.(md|rst|txt))?|dataset_infos?\.json", re.I)


def files_in(names: Iterable[str], output: Path | None = None) -> list[str]:
    """Each folder gives way to its files. The command's `output` folder may lie inside one."""
    return [file for name in names for file in _files_of(name, output)]


def _files_of(name: str, output: Path | None) -> list[str]:
    if isinstance(name, Records) or name == "-" or not os.path.isdir(name):
        return [name]
    skipped = {os.path.realpath(output)} if output else set()
    if os.path.realpath(name) in skipped:
        raise ValueError(f"{name} is both an input and the output; give the output its own folder")
    files = list(islice(_files_under(name, skipped), MAX_FILES + 1))
    check_count(f"the folder {name}", len(files), MAX_FILES, "files")
    if not files:
        raise FileNotFoundError(f"the folder {name} holds no files")
    return _without_descriptions(name, files)


def _without_descriptions(folder: str, files: list[str]) -> list[str]:
    """A README is one of the texts among texts, but beside tables it only describes them."""
    data = [file for file in files if not _ABOUT_DATA.fullmatch(os.path.basename(file))]
    if not (0 < len(data) < len(files) and all(map(names_a_table, data))):
        return files
    others = sorted({os.path.basename(file) for file in {*files} - {*data}})
    note(f"{folder}: only its tables are read, and not {listing(others)}")
    return data


def _files_under(folder: str, seen: set[str]) -> Iterator[str]:
    """At any depth, but for hidden ones. A folder that links lead to twice is read once."""
    seen.add(os.path.realpath(folder))
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        if _NO_DATA.match(name):
            continue
        if os.path.isfile(path):
            yield path
        elif os.path.isdir(path) and os.path.realpath(path) not in seen:
            yield from _files_under(path, seen)
