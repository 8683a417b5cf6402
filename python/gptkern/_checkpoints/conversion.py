"""Writes any checkpoint as a Hugging Face folder."""

import dataclasses
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Unpack

from gptkern._base import checks
from gptkern._base.arrays import Shape
from gptkern._base.errors import CheckpointError
from gptkern._base.files import atomic_files, check_folder, write_error
from gptkern._base.options import takes
from gptkern._base.paths import Source, as_path
from gptkern._checkpoints import adapters, generation_config, huggingface, saved_tokenizer
from gptkern._checkpoints.checkpoint import Checkpoint, Tensor
from gptkern._checkpoints.files import Pieces
from gptkern._checkpoints.loading import open_checkpoint
from gptkern._checkpoints.options import Loading
from gptkern._checkpoints.safetensors_files import safetensors_pieces
from gptkern._checkpoints.shapes import tensor_shapes
from gptkern._checkpoints.tokenizer_files import FILE_NAMES as TOKENIZER_NAMES

# In the order written.
FILE_NAMES = (*TOKENIZER_NAMES, generation_config.NAME, "config.json", "model.safetensors")


@takes(Loading)
def convert(
    source: Source, folder: Source, *, overwrite: bool = False, **options: Unpack[Loading]
) -> Path:
    """Writes a folder that transformers opens, and gptkern without PyTorch; returns its path.

    An adapter is merged into the weights. A model or tokenizer that is already in the folder is
    replaced only with `overwrite`.
    """
    target = check_target(folder, overwrite)
    checkpoint = open_checkpoint(source, **options)
    contents = model_files(checkpoint)
    del checkpoint  # the source may be the target, and Windows replaces no file that is mapped
    write_folder(contents, target, overwrite)
    return target


def check_target(folder: Source, overwrite: bool) -> Path:
    target = as_path("folder", folder, "a path")
    if any(os.path.lexists(target / name) for name in adapters.FILE_NAMES):
        raise FileExistsError(
            f"{target} holds an adapter, which would be applied to the model written there; "
            "give another folder"
        )
    return check_vacant(target, overwrite, FILE_NAMES)


def check_vacant(folder: Source, overwrite: bool, names: Iterable[str]) -> Path:
    """A folder in which these files may be written."""
    target = as_path("folder", folder, "a path")
    present = [name for name in names if os.path.lexists(target / name)]
    if os.path.exists(target) and not target.is_dir():
        raise NotADirectoryError(f"{target} is a file, but a model is written as a folder")
    if not checks.flag("overwrite", overwrite) and present:
        raise FileExistsError(
            f"{target} already has {present[-1]}; pass overwrite=True (--overwrite) to replace it"
        )
    check_folder(target)
    return target


def write_folder(contents: Mapping[str, Pieces], target: Path, overwrite: bool) -> None:
    # A file left from another model would be read as this one's, so those not written are removed.
    with atomic_files(target, FILE_NAMES, lambda: check_target(target, overwrite)) as drafts:
        write_files(contents, drafts, target)


def write_files(contents: Mapping[str, Pieces], drafts: Path, target: Path) -> None:
    """Into `drafts`. An error names the file in `target`, which is the one that the user knows."""
    for name, pieces in contents.items():
        try:
            with Path(drafts, name).open("wb") as file:
                file.writelines(pieces)
        except OSError as error:
            raise write_error(target / name, error) from error


def tokenizer_files(checkpoint: Checkpoint) -> dict[str, Pieces]:
    return {name: [content] for name, content in saved_tokenizer.files(checkpoint).items()}


def model_files(checkpoint: Checkpoint) -> dict[str, Pieces]:
    contents = tokenizer_files(checkpoint)
    if generation := generation_config.to_write(checkpoint):
        contents[generation_config.NAME] = json_file(generation)
    contents["config.json"] = json_file(_settings(checkpoint))
    contents["model.safetensors"] = safetensors_pieces(transformers_tensors(checkpoint))
    return contents


def json_file(content: Mapping[str, Any]) -> Pieces:
    return [(json.dumps(content, indent=2, sort_keys=True) + "\n").encode()]


def _settings(checkpoint: Checkpoint) -> dict[str, Any]:
    config, tokens = checkpoint.config, checkpoint.tokenizer
    config = dataclasses.replace(config, bos_id=tokens.bos_id(config), eos_id=tokens.eos_id(config))
    chosen = tokens.preferred(config) != config
    settings = huggingface.settings_for(config, checkpoint.settings, chosen_ids=chosen)
    if config.n_classes:
        settings["pad_token_id"] = saved_tokenizer.pad_id(checkpoint)
    return settings


def transformers_tensors(checkpoint: Checkpoint) -> dict[str, tuple[Shape, Tensor]]:
    """The tensors that transformers expects: every bias of the body, and none in the head."""
    expected = dataclasses.replace(checkpoint.config, bias=True, qkv_bias=True, head_bias=False)
    stored, shapes = checkpoint.tensors, dict(tensor_shapes(expected))
    tensors = {
        name: stored[name] if name in stored else np.zeros(shape, np.float32)
        for name, shape in shapes.items()
    }
    if checkpoint.config.head_bias:
        head, bias, shift = (
            np.asarray(tensor, np.float32)
            for tensor in (stored["score.weight"], stored["score.bias"], tensors["ln_f.bias"])
        )
        tensors["ln_f.bias"] = shift + _shift_for(head, bias)
    heads = ("lm_head.weight", "score.weight")
    return {
        name if name in heads else f"transformer.{name}": (shapes[name], tensor)
        for name, tensor in tensors.items()
    }


def _shift_for(head: NDArray[np.float32], bias: NDArray[np.float32]) -> NDArray[np.float32]:
    """The shift of the final norm that adds `bias` to the head's outputs."""
    shift = np.linalg.lstsq(head.astype(np.float64), bias, rcond=1e-4)[0].astype(np.float32)
    if not np.allclose(head @ shift, bias, rtol=1e-5, atol=1e-5):
        raise CheckpointError(
            "transformers' class head has no bias, and this one's cannot be moved into the final "
            "norm, because the head's rows are not independent"
        )
    return shift
