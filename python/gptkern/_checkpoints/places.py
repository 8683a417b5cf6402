"""Where a checkpoint's files are: in a folder, or in a repository on the Hugging Face hub."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from gptkern._base import checks
from gptkern._base.errors import CheckpointError
from gptkern._base.paths import DEFAULT_MODEL, Source, as_path
from gptkern._checkpoints.hub import HubRepository

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")

# The hub allows no "--" in a name, since its cache writes that for the slash.
_HUB_NAME = re.compile(r"(?!.*--)(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Folder:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def commit(self) -> None:
        """Only a hub repository has one."""

    def find(self, *names: str, download: bool = True) -> Path | None:
        """The first of these files that is there."""
        return next((self.path / name for name in names if os.path.isfile(self.path / name)), None)


Place = Folder | HubRepository


def subfolder_advice(place: Place) -> str:
    """For a folder whose models are one level down, as in the output of transformers' Trainer."""
    if not isinstance(place, Folder):
        return ""
    names = {path.parent.name for path in place.path.glob("*/*config.json")}
    names |= {path.name for path in place.path.glob("checkpoint-*") if path.is_dir()}
    if not names:
        return ""
    ordered = sorted(names, key=lambda name: (len(name), name))  # 500 before 1000
    listed = ", ".join(ordered if len(ordered) <= 8 else [*ordered[:2], "...", *ordered[-5:]])
    return f"; give one of its folders ({listed}), such as {place.path / ordered[-1]}"


def inner_path(name: str, value: object) -> str:
    """A path inside a folder or a repository. "" is the folder itself."""
    if value is None:
        return ""
    text = Path(value).as_posix() if isinstance(value, os.PathLike) else checks.text(name, value)
    path = Path(text)
    if path.anchor or ".." in path.parts or "\0" in text:
        raise ValueError(f"{name} must be a path inside the source, not {text!r}")
    return "/".join(path.parts)


def _is_revision(text: str) -> bool:
    """It becomes a path within the cache, which it must not leave."""
    return not ({"", ".."} & {*text.split("/"), *Path(text).parts} or Path(text).anchor)


def locate(
    source: Source, revision: str | None = None, subfolder: Source | None = None
) -> Place | Path:
    """A folder, a file, or else a hub repository if the source can be the name of one."""
    path = as_path("the source", source, "a hub name, a folder or a file")
    if revision is not None and not _is_revision(checks.text("revision", revision)):
        raise ValueError(f"revision must be a branch, tag or commit, not {revision!r}")
    subfolder = inner_path("subfolder", subfolder)
    if os.path.exists(path):
        if revision is not None:
            raise ValueError(f"revision={revision!r} is for hub models, but {path} is a local path")
        if subfolder and not os.path.isdir(path / subfolder):
            raise CheckpointError(f"{path}: it has no subfolder {subfolder!r}")
        return Folder(path / subfolder) if path.is_dir() else path
    if (
        isinstance(source, str)
        and _HUB_NAME.fullmatch(source)
        and path.suffix not in WEIGHT_SUFFIXES
    ):
        return HubRepository(source, revision).inside(subfolder)
    raise CheckpointError(
        f"{path}: no such file or folder; give the path of a checkpoint or of a local folder, "
        f"or a hub name such as {DEFAULT_MODEL}"
    )
