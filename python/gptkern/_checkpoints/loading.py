"""Finds a checkpoint's files, tells its format, and has it read and checked."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._base.errors import CheckpointError
from gptkern._checkpoints import book, huggingface, llmc, nanogpt, pytorch
from gptkern._checkpoints.checkpoint import Checkpoint, Origin, Tensor
from gptkern._checkpoints.deduction import infer_config
from gptkern._checkpoints.files import read_json_object, read_safetensors, read_start, reading
from gptkern._checkpoints.hub import HubRepository
from gptkern._checkpoints.layout import Layout, Stored
from gptkern._checkpoints.places import (
    DEFAULT_MODEL,
    WEIGHT_SUFFIXES,
    Folder,
    Place,
    Source,
    locate,
)
from gptkern._checkpoints.tensors import gather, weights_only, without_wrappers
from gptkern._checkpoints.tokenizers import TokenizerSource
from gptkern.config import Config
from gptkern.tokenizer import Tokenizer

_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)

_NO_WEIGHTS = ("training_args.bin", "optimizer.pt", "scheduler.pt", "rng_state.pth")  # Trainer's
_STATE_KEYS = ("model_state_dict", "model", "state_dict")


def load_weights(
    source: Source = DEFAULT_MODEL, *, n_heads: int | None = None, revision: str | None = None
) -> tuple[Config, dict[str, NDArray[np.float32]]]:
    """Any checkpoint's config, and its float32 tensors under Hugging Face's names.

    Block matrices are (in, out). A tied head, and biases that the model lacks, are left out.
    """
    checkpoint = open_checkpoint(source, revision, n_heads, None)
    return checkpoint.config, checkpoint.weights()


def open_checkpoint(
    source: Source, revision: str | None, n_heads: int | None, tokenizer: Tokenizer | Source | None
) -> Checkpoint:
    n_heads = _check_heads(n_heads)
    found = locate(source, revision)
    place = Folder(found.parent) if isinstance(found, Path) else found
    given = None if tokenizer is None else TokenizerSource.given(tokenizer)

    if isinstance(place, HubRepository):
        _read_settings(place)  # refuses another architecture before its weights are downloaded
    path = found if isinstance(found, Path) else _find_weights(place)
    stored, layout = _read_shards(place, path) if path.suffix == ".json" else _read_file(path)

    # Other formats speak for themselves, so a config.json beside one of their files is not theirs.
    settings = None
    if (not layout.stated or path.name in _WEIGHT_FILES) and (declared := _read_settings(place)):
        settings, layout = declared
    name = place if isinstance(place, HubRepository) else path
    config, tensors = _check(name, stored, layout, n_heads)

    alone = isinstance(found, Path) and settings is None
    own = given or TokenizerSource(found, None if alone else place)
    if isinstance(place, HubRepository) and place.went_online:
        own.files()  # so that the next run needs no network
    if settings is None and not own.at_hand:
        own = TokenizerSource.alone(found, config)
    origin = Origin(str(found), place.commit if isinstance(place, HubRepository) else None)
    return Checkpoint(config, tensors, own, settings or {}, origin)


def open_state_dict(
    mapping: Mapping[str, Any],
    config: Config | None,
    n_heads: int | None,
    tokenizer: Tokenizer | Source | None,
) -> Checkpoint:
    if not isinstance(mapping, Mapping):
        raise TypeError(f"mapping must map names to tensors, not be {checks.describe(mapping)}")
    if config is not None:
        checks.instance("config", config, Config)
    name = "the state dict"
    with reading(name):
        stored, layout = _recognise(mapping)
    if config is not None:
        layout = dataclasses.replace(layout, stated=dataclasses.asdict(config))
    config, tensors = _check(name, stored, layout, _check_heads(n_heads))
    return Checkpoint(config, tensors, TokenizerSource.alone(name, config, tokenizer))


def _check_heads(n_heads: int | None) -> int | None:
    return None if n_heads is None else checks.integer("n_heads", n_heads, 1)


def _check(
    source: object, stored: Stored, layout: Layout, n_heads: int | None
) -> tuple[Config, dict[str, Tensor]]:
    with reading(source):
        weights = weights_only(stored, layout)
        config = infer_config(source, weights, layout, n_heads)
        return config, gather(weights, layout, config)


def _read_settings(place: Place) -> tuple[dict[str, Any], Layout] | None:
    if not (path := place.find("config.json")):
        return None
    settings = read_json_object(path)
    with reading(path):
        return (settings, huggingface.layout(settings)) if huggingface.matches(settings) else None


def _find_weights(place: Place) -> Path:
    if path := place.find(*_WEIGHT_FILES):
        return path
    with reading(place):
        files = sorted(place.path.iterdir()) if isinstance(place, Folder) else []
    candidates = [
        file for file in files if file.suffix in WEIGHT_SUFFIXES and file.name not in _NO_WEIGHTS
    ]
    if len(candidates) == 1:
        return candidates[0]
    names = ", ".join(file.name for file in candidates[:5])
    advice = f"; give the path of one file ({names})" if candidates else ""
    raise CheckpointError(f"{place}: it has no model.safetensors or pytorch_model.bin{advice}")


def _read_shards(place: Place, index: Path) -> tuple[Stored, Layout]:
    shard_of = read_json_object(index).get("weight_map")
    if not isinstance(shard_of, dict) or not all(isinstance(v, str) for v in shard_of.values()):
        raise CheckpointError(f"{index}: not an index of shards, whose weight_map names files")
    stored: dict[str, NDArray[Any]] = {}
    for name in sorted(set(shard_of.values())):
        if Path(name).name != name or not (shard := place.find(name)):
            raise CheckpointError(f"{index}: its shard {name!r} is missing from the folder")
        stored |= _read_file(shard)[0]
    return stored, Layout()


def _read_file(path: Path) -> tuple[Stored, Layout]:
    """Goes by the contents: llm.c and PyTorch both end their files in .bin."""
    start = read_start(path, 32)
    with reading(path):
        if llmc.matches(start):
            return llmc.read(path)
        if start[8:9] == b"{":
            return _recognise(read_safetensors(path))
        if start.startswith((pytorch.ZIP_MAGIC, pytorch.PICKLE_MAGIC)):
            return _recognise(pytorch.read_pickle(path, zipped=start.startswith(pytorch.ZIP_MAGIC)))
        raise ValueError("the file is damaged, or is not in safetensors, PyTorch or llm.c format")


def _recognise(content: object) -> tuple[Stored, Layout]:
    """The tensors of a state dict, which may sit in a training checkpoint, and whose they are."""
    if not isinstance(content, Mapping):
        raise ValueError(f"it holds a {type(content).__name__}, not a state dict")
    inner = (content[key] for key in _STATE_KEYS if isinstance(content.get(key), Mapping))
    stored = without_wrappers(next(inner, content))
    if book.matches(stored):
        return stored, book.layout(stored)
    if "model_args" in content or nanogpt.matches(stored):
        return stored, nanogpt.layout(content.get("model_args", {}))
    return stored, Layout()
