"""All that is fixed when a trainer is made, and the weights that it starts from."""

import dataclasses
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._base.arrays import Shape
from gptkern._base.notes import note
from gptkern._checkpoints import text_rule
from gptkern._checkpoints.checkpoint import Checkpoint, Deferred, Tensor
from gptkern._checkpoints.huggingface import label_settings, labels_in
from gptkern._checkpoints.places import WEIGHT_SUFFIXES
from gptkern._checkpoints.shapes import block_shapes, names_matching, tensor_shapes
from gptkern._checkpoints.untrained import InitialWeights
from gptkern._training.options import AdamW, LoRA, Stepping
from gptkern.config import Config

_MAX_CLASSES = 1_000_000  # each gets a name in config.json


@dataclass(frozen=True)
class AdapterBase:
    """A model that PEFT can open by name, so that an adapter's folder need not hold it."""

    source: str  # a hub name, or a folder's absolute path
    revision: str | None
    digest: str | None = None  # of a folder's weights, which may be replaced
    written: tuple[int, ...] = ()  # when those were

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "AdapterBase | None":
        origin = checkpoint.origin
        if not checkpoint.settings or origin.adapter or checkpoint.config.head_bias:
            return None
        if origin.commit:
            return cls(origin.source, origin.commit)
        if not os.path.isdir(origin.source):
            return None
        folder = os.path.abspath(origin.source)
        return cls(folder, None, checkpoint.digest(""), _times_written(folder))

    @property
    def is_unchanged(self) -> bool:
        return self.written == _times_written(self.source)

    def name_in(self, folder: Path) -> str:
        """A path starts from that folder, and with a dot, so that the two can move together."""
        if not os.path.isabs(self.source):
            return self.source
        # Links on the way are followed, as ".." does. One that stands for the base itself stays.
        source = Path(self.source)
        path = Path(os.path.relpath(source.parent.resolve() / source.name, folder.resolve()))
        return path.as_posix() if path.parts[:1] == ("..",) else f"./{path.as_posix()}"


@dataclass(frozen=True)
class Setup:
    model: Checkpoint  # without its tensors
    base: AdapterBase | None  # only with `lora`
    optimizer: AdamW
    lora: LoRA | None
    trainable: tuple[str, ...]  # names, in the order of `shapes`
    stepping: Stepping

    @property
    def shapes(self) -> dict[str, Shape]:
        return weight_shapes(self.model.config, self.lora)

    @property
    def own(self) -> list[str]:
        """The weights that may differ from the source's: trainable ones, adapters, a class head."""
        trainable = set(self.trainable)
        return [name for name in self.shapes if name in trainable or _is_added(name)]

    @property
    def inherited(self) -> list[str]:
        """The other weights, which stay as the source has them."""
        own = set(self.own)
        return [name for name in self.shapes if name not in own]


def weight_shapes(config: Config, lora: LoRA | None) -> dict[str, Shape]:
    """The model's weights, and then the adapters'."""
    return dict(tensor_shapes(config)) | _adapter_shapes(config, lora)


def is_adapter(name: str) -> bool:
    return ".lora_" in name


def choose_trainable(
    patterns: str | Iterable[str] | None, config: Config, lora: LoRA | None
) -> tuple[str, ...]:
    names = list(weight_shapes(config, lora))
    if patterns is None:
        return tuple(filter(_is_added, names) if lora else names)
    if not (chosen := names_matching("trainable", patterns, names, config)):
        raise ValueError("trainable is empty, so nothing would be trained; None is the default")
    return chosen


def with_class_head(
    checkpoint: Checkpoint, n_classes: int | None, labels: Iterable[str] | None, seed: int
) -> Checkpoint:
    """A classifier keeps its head, if that has as many classes as are asked for."""
    names = None if labels is None else checks.texts("labels", labels)
    if n_classes is None and names is None:
        return checkpoint
    count = len(names or ()) if n_classes is None else n_classes
    n_classes = checks.integer("n_classes", count, 1, _MAX_CLASSES)
    if names is not None and not len(names) == len(set(names)) == n_classes:
        raise ValueError(
            f"labels must be {n_classes} different names, not {checks.describe(names)}"
        )
    config, tensors, settings = checkpoint.config, checkpoint.tensors, dict(checkpoint.settings)
    if config.n_classes != n_classes:
        settings.pop(text_rule.KEY, None)
        if config.n_classes is not None:
            note(f"the model's head of {config.n_classes} classes is replaced by a new one")
        config = dataclasses.replace(
            config, n_classes=n_classes, tie_weights=False, head_bias=False, classify_padded=False
        )
        head, body = InitialWeights(config, seed), tensors
        tensors = {
            name: Deferred(partial(_read, head if _is_added(name) else body, name))
            for name, _ in tensor_shapes(config)
        }
        names = names or [f"LABEL_{number}" for number in range(n_classes)]
    elif names and set(names) == set(known := labels_in(checkpoint.settings, config) or []):
        numbers = {name: number for number, name in enumerate(known)}
        order = [numbers[name] for name in names]  # each class keeps what was learnt for its name
        moved = {name: _read(tensors, name)[order] for name in tensors if _is_added(name)}
        tensors = {**tensors, **moved}
    settings |= label_settings(names) if names else {}
    return dataclasses.replace(checkpoint, config=config, tensors=tensors, settings=settings)


def check_head(config: Config, trainable: Iterable[str], *, is_new: bool) -> None:
    """Finds out before the steps what would spoil their result."""
    if config.head_bias and (config.n_classes or 0) > config.emb_dim:
        raise ValueError(
            f"a head with a bias and more classes ({config.n_classes}) than emb_dim "
            f"({config.emb_dim}) could not be saved, since transformers has no place for that "
            "bias; use head_bias=False"
        )
    if is_new and "score.weight" not in trainable:
        note(
            "the class head is new, but trainable leaves it out, so it stays random; add 'score.*'"
        )


def new_adapters(config: Config, lora: LoRA | None, seed: int) -> dict[str, Tensor]:
    """As PEFT draws them. B is 0, so the model starts as it was."""

    def draw(name: str, shape: Shape) -> NDArray[np.float64]:
        bound = 1 / math.sqrt(shape[1]) if name.endswith("A") else 0.0
        return np.random.default_rng([seed, *name.encode()]).uniform(0 - bound, bound, shape)

    shapes = _adapter_shapes(config, lora)
    return {name: Deferred(partial(draw, name, shape)) for name, shape in shapes.items()}


def _adapter_shapes(config: Config, lora: LoRA | None) -> dict[str, Shape]:
    if lora is None:
        return {}
    block, shapes = block_shapes(config), dict[str, Shape]()
    for layer in range(config.n_layers):
        for target in lora.targets:
            n_in, n_out = block[f"{target}.weight"]
            shapes[f"h.{layer}.{target}.lora_A"] = (lora.rank, n_in)
            shapes[f"h.{layer}.{target}.lora_B"] = (n_out, lora.rank)
    return shapes


def _times_written(folder: str) -> tuple[int, ...]:
    paths = (path for path in sorted(Path(folder).glob("*")) if path.suffix in WEIGHT_SUFFIXES)
    return tuple(path.stat().st_mtime_ns for path in paths if path.is_file())


def _is_added(name: str) -> bool:
    return is_adapter(name) or name.startswith("score.")


def _read(tensors: Mapping[str, Tensor], name: str) -> NDArray[np.generic]:
    return np.asarray(tensors[name])
