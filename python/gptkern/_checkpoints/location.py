"""Which files a source, a subfolder and a file name stand for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gptkern._base.errors import CheckpointError
from gptkern._base.notes import note
from gptkern._base.paths import Source
from gptkern._checkpoints import adapters
from gptkern._checkpoints.adapters import Adapter
from gptkern._checkpoints.files import reading
from gptkern._checkpoints.hub import HubRepository
from gptkern._checkpoints.places import (
    WEIGHT_SUFFIXES,
    Folder,
    Place,
    inner_path,
    locate,
    subfolder_advice,
)

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_TRAINER_FILES = ("training_args.bin", "optimizer.pt", "scheduler.pt", "scaler.pt", "rng_state.pth")


@dataclass(frozen=True)
class Location:
    place: Place
    root: Place | None = None  # what `place` is a subfolder of
    filename: str = ""  # of the weights, if the caller chose them
    is_file: bool = False  # whether the source itself was that file, and not its folder

    @classmethod
    def of(
        cls,
        source: Source,
        revision: str | None,
        subfolder: Source | None = None,
        filename: Source | None = None,
    ) -> "Location":
        folder, name = inner_path("subfolder", subfolder), inner_path("filename", filename)
        root = locate(source, revision)
        if isinstance(root, Path):
            if folder or name:
                raise ValueError(
                    f"subfolder and filename are for folders and hub models; {root} is a file"
                )
            place, name = Folder(root.parent), root.name
            return cls(place) if name in adapters.FILE_NAMES else cls(place, None, name, True)
        if name:
            folder, _, name = str(PurePosixPath(folder, name)).rpartition("/")
        name = "" if name in adapters.FILE_NAMES else name
        if not folder:
            return cls(root, None, name)
        inner = (
            root.inside(folder) if isinstance(root, HubRepository) else locate(source, None, folder)
        )
        assert not isinstance(inner, Path)
        return cls(inner, root, name)

    def __str__(self) -> str:
        if isinstance(self.place, Folder):
            return str(self.place.path / self.filename)
        return f"{self.place}/{self.filename}" if self.filename else str(self.place)

    def own_adapter(self, *, note_unused: bool) -> Adapter | None:
        """The adapter that it is or holds. A file that was asked for by name stands alone."""
        if not self.filename:
            self._fetch([adapters.SETTINGS_FILE], beside=WEIGHT_FILES)
            return Adapter.find(self.place, download=False)
        if note_unused and self.place.find(adapters.SETTINGS_FILE, download=False):
            note(f"the adapter beside {self} is not applied; give its folder to apply it")
        return None

    def has_model(self) -> bool:
        """Whether there are whole weights beside the adapter's."""
        self._fetch(WEIGHT_FILES, beside=adapters.WEIGHT_FILES)
        return self.place.find(*WEIGHT_FILES, download=False) is not None

    def weights(self) -> Path:
        """The file of the weights, or the index of their shards."""
        place = self.place
        if self.is_file:
            return Path(str(self))
        if path := place.find(*([self.filename] if self.filename else WEIGHT_FILES)):
            return path
        if self.filename:
            raise CheckpointError(f"{place}: it has no file {self.filename!r}")
        if not isinstance(place, Folder):
            advice = "; name a folder or file in it with subfolder= (--subfolder) or filename="
        elif len(files := _possible_weights(place)) == 1:
            return files[0]
        elif files:
            advice = f"; give the path of one file ({', '.join(file.name for file in files[:5])})"
        else:
            advice = subfolder_advice(place)
        raise CheckpointError(f"{place}: it has no model.safetensors or pytorch_model.bin{advice}")

    def _fetch(self, names: Sequence[str], *, beside: Sequence[str]) -> None:
        """With no network this fails, unless weights of the other kind are in the cache."""
        if isinstance(self.place, HubRepository) and self.place.find(*beside, download=False):
            self.place.complete(*names)
        else:
            self.place.find(*names)


def _possible_weights(folder: Folder) -> list[Path]:
    with reading(folder):
        files = sorted(folder.path.iterdir())
    return [
        file for file in files if file.suffix in WEIGHT_SUFFIXES and file.name not in _TRAINER_FILES
    ]
