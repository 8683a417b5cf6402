"""What a `GPT2` holds."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from gptkern._base.notes import note
from gptkern._base.options import checked
from gptkern._base.paths import Source
from gptkern._checkpoints.checkpoint import Checkpoint, Origin
from gptkern._checkpoints.conversion import check_target, model_files, write_folder
from gptkern._checkpoints.huggingface import labels_in
from gptkern._inference.codec import TextCodec
from gptkern._inference.network import Network
from gptkern._inference.options import Placement
from gptkern.config import Config
from gptkern.tokenizer import Tokenizer


class LoadedModel:
    """The state of a `GPT2`, without its methods."""

    def __init__(
        self, checkpoint: Checkpoint | None = None, placement: Mapping[str, object] = {}, /
    ) -> None:
        if not isinstance(checkpoint, Checkpoint):
            raise TypeError("use GPT2.from_pretrained, GPT2.from_state_dict or GPT2.random")
        self._codec = TextCodec(checkpoint)
        self._network = Network.load(checkpoint, **checked(Placement, placement))
        self._without_weights = dataclasses.replace(checkpoint, tensors={})

    @property
    def config(self) -> Config:
        """Its sizes and options."""
        return self._network.config

    @property
    def tokenizer(self) -> Tokenizer:
        """Built, and downloaded if need be, when first asked for."""
        return self._codec.tokenizer

    @property
    def dtype(self) -> str:
        """The precision of its weights."""
        return self._network.dtype

    @property
    def device(self) -> str:
        """Where it runs."""
        return self._network.device

    @property
    def threads(self) -> int:
        """How many threads a call runs on."""
        return self._network.threads

    @property
    def origin(self) -> Origin:
        """Where its weights came from."""
        return self._without_weights.origin

    @property
    def labels(self) -> list[str] | None:
        """A classifier's names for its classes, if its checkpoint has them."""
        return labels_in(self._without_weights.settings, self.config)

    @property
    def start_id(self) -> int | None:
        """The token that scoring puts before a text, if it has one."""
        return self._codec.bos_id

    @property
    def end_ids(self) -> tuple[int, ...]:
        """Every token at which generation stops, with the end token first."""
        return self._codec.end_ids


def parts(model: LoadedModel) -> tuple[Network, TextCodec]:
    """What the package's functions take, for code that is handed a whole model."""
    return model._network, model._codec


def read_back(model: LoadedModel, to_be: str, advice: str) -> Checkpoint:
    """Each tensor comes from the engine when asked for, so its source may have changed or gone."""
    if model.dtype != "float32":
        raise ValueError(
            f"this model's weights were rounded to {model.dtype}, so it cannot be {to_be}; "
            f"load it with dtype='float32', {advice}"
        )
    if model._network.hook_table is not None:
        note(f"only the weights are {to_be}; the result will run without this model's hooks")
    return dataclasses.replace(model._without_weights, tensors=model._network.tensors())


def save(model: LoadedModel, folder: Source, overwrite: bool) -> Path:
    checkpoint = read_back(model, "saved", "or use gptkern.convert on its source")
    target = check_target(folder, overwrite)
    write_folder(model_files(checkpoint), target, overwrite)
    return target
