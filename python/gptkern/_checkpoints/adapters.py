"""Finds a PEFT adapter's files, and applies it to a checkpoint."""

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path

from gptkern._base import checks
from gptkern._base.errors import CheckpointError
from gptkern._base.paths import Source, as_path
from gptkern._checkpoints import formats, lora, text_rule
from gptkern._checkpoints.adapter_settings import AdapterSettings
from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._checkpoints.files import read_json_object, reading
from gptkern._checkpoints.huggingface import label_settings
from gptkern._checkpoints.places import Folder, Place, locate, subfolder_advice
from gptkern._checkpoints.safetensors_files import read_metadata

SETTINGS_FILE = "adapter_config.json"
WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
FILE_NAMES = (SETTINGS_FILE, *WEIGHT_FILES)
# PEFT has no place for these, so they are in the metadata of the weights.
LABELS_KEY = "gptkern_labels"
BASE_KEY = "gptkern_base_sha256"  # of a base that no commit pins


@dataclass(frozen=True)
class Adapter:
    place: Place
    settings: AdapterSettings

    @classmethod
    def find(cls, place: Place, *, download: bool = True) -> "Adapter | None":
        """Refuses what is not supported before any weights are downloaded."""
        if not (path := place.find(SETTINGS_FILE, download=download)):
            if stray := place.find(*WEIGHT_FILES, download=False):
                raise CheckpointError(f"{stray}: this adapter's {SETTINGS_FILE} is missing")
            return None
        settings = read_json_object(path)
        with reading(path):
            return cls(place, AdapterSettings(settings))

    @classmethod
    def given(cls, source: Source) -> "Adapter":
        """From the argument `adapter=`."""
        as_path("adapter", source, "a hub name or a folder")
        found = locate(source)
        if isinstance(found, Path) and found.name not in FILE_NAMES:
            raise CheckpointError(f"{found}: give an adapter as its folder, with {SETTINGS_FILE}")
        place = Folder(found.parent) if isinstance(found, Path) else found
        if not (adapter := cls.find(place)):
            raise CheckpointError(
                f"{place}: it has no {SETTINGS_FILE}, so it is no PEFT adapter"
                + subfolder_advice(place)
            )
        return adapter

    def is_at(self, place: Place) -> bool:
        if isinstance(self.place, Folder) and isinstance(place, Folder):
            return self.place.path.samefile(place.path)
        return (str(self.place), self.place.commit) == (str(place), place.commit)

    def base(self) -> tuple[str, str | None]:
        """Its source and revision. Our paths start at this folder, and PEFT's at the user's."""
        name = self.settings.base or ""
        if isinstance(self.place, Folder) and name.startswith("."):
            beside = os.path.normpath(self.place.path.resolve() / name)
            if self.base_digest() or (os.path.exists(beside) and not os.path.exists(name)):
                return beside, None
        return name, None if os.path.exists(name) else self.settings.base_revision

    def base_digest(self) -> str | None:
        return self._metadata().get(BASE_KEY)

    def applied_to(self, base: Checkpoint) -> Checkpoint:
        name = f"the adapter {self.place} on {base.origin.source}"
        stored, metadata = formats.read_tensors(self._weights()), self._metadata()
        settings = dict(base.settings)
        with reading(name):
            config, tensors = lora.merge(name, base.config, base.tensors, self.settings, stored)
            if labels := checks.texts(LABELS_KEY, json.loads(metadata.get(LABELS_KEY, "[]"))):
                settings |= label_settings(labels) | text_rule.unstored(self.place).settings()
            if text_rule.KEY in metadata:
                settings[text_rule.KEY] = json.loads(metadata[text_rule.KEY])
                text_rule.TextRule.stored_in(settings)
        origin = dataclasses.replace(
            base.origin, adapter=str(self.place), adapter_commit=self.place.commit
        )
        return dataclasses.replace(
            base, config=config, tensors=tensors, settings=settings, origin=origin
        )

    def _weights(self) -> Path:
        if not (path := self.place.find(*WEIGHT_FILES)):
            raise CheckpointError(f"{self.place}: it has {SETTINGS_FILE} but no {WEIGHT_FILES[0]}")
        return path

    def _metadata(self) -> dict[str, str]:
        with reading(path := self._weights()):
            return read_metadata(path)
