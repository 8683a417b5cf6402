"""Writes any checkpoint as a Hugging Face folder."""

import dataclasses
import json
import os
import shutil
from pathlib import Path

import numpy as np
import safetensors
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._base.errors import CheckpointError
from gptkern._base.files import atomic_files, check_folder
from gptkern._checkpoints import huggingface, tokenizers
from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._checkpoints.loading import open_checkpoint
from gptkern._checkpoints.places import Source, as_path
from gptkern._checkpoints.shapes import tensor_shapes
from gptkern.tokenizer import Tokenizer

_OWN_FILES = (*tokenizers.FILE_NAMES, "config.json", "model.safetensors")  # in the order written


def convert(
    source: Source,
    folder: Source,
    *,
    n_heads: int | None = None,
    tokenizer: Tokenizer | Source | None = None,
    overwrite: bool = False,
    revision: str | None = None,
) -> Path:
    """Writes a folder that transformers opens, and gptkern without PyTorch; returns its path.

    A model or tokenizer that is already in the folder is replaced only with `overwrite`.
    """
    target = as_path("folder", folder, "a path")
    present = [name for name in _OWN_FILES if os.path.lexists(target / name)]
    if target.exists() and not target.is_dir():
        raise NotADirectoryError(f"{target} is a file; convert writes a folder")
    if not checks.flag("overwrite", overwrite) and present:
        raise FileExistsError(
            f"{target} already has {present[-1]}; pass overwrite=True (--overwrite) to replace it"
        )
    check_folder(target)
    checkpoint = open_checkpoint(source, revision, n_heads, tokenizer)
    files = {**checkpoint.tokenizer.files(), "config.json": _settings(checkpoint)}
    tensors = _tensors(checkpoint)

    # A file left from another model would be read as this one's, so those not written are removed.
    with atomic_files(target, _OWN_FILES) as scratch:
        for name, content in files.items():
            Path(scratch, name).write_bytes(content)
        _write_weights(tensors, Path(scratch, "model.safetensors"))
        shutil.copymode(Path(scratch, "config.json"), Path(scratch, "model.safetensors"))
    return target


def _settings(checkpoint: Checkpoint) -> bytes:
    config, tokens = checkpoint.config, checkpoint.tokenizer
    config = dataclasses.replace(config, bos_id=tokens.bos_id(config), eos_id=tokens.eos_id(config))
    settings = huggingface.settings_for(config, checkpoint.settings)
    return (json.dumps(settings, indent=2, sort_keys=True) + "\n").encode()


def _tensors(checkpoint: Checkpoint) -> dict[str, NDArray[np.float32]]:
    """The tensors that transformers expects: every bias of the body, and none in the head."""
    expected = dataclasses.replace(checkpoint.config, bias=True, qkv_bias=True, head_bias=False)
    stored = checkpoint.tensors
    tensors = {
        name: np.ascontiguousarray(stored[name], np.float32)
        if name in stored
        else np.zeros(shape, np.float32)
        for name, shape in tensor_shapes(expected)
    }
    if checkpoint.config.head_bias:
        bias = np.asarray(stored["score.bias"], np.float32)
        tensors["ln_f.bias"] = tensors["ln_f.bias"] + _shift_for(tensors["score.weight"], bias)
    heads = ("lm_head.weight", "score.weight")
    return {name if name in heads else f"transformer.{name}": tensors[name] for name in tensors}


def _shift_for(head: NDArray[np.float32], bias: NDArray[np.float32]) -> NDArray[np.float32]:
    """The shift of the final norm that adds `bias` to the head's outputs."""
    shift = np.linalg.lstsq(head.astype(np.float64), bias, rcond=1e-4)[0].astype(np.float32)
    if not np.allclose(head @ shift, bias, rtol=1e-5, atol=1e-5):
        raise CheckpointError(
            "transformers' class head has no bias, and this one's cannot be moved into the final "
            "norm, because the head's rows are not independent"
        )
    return shift


def _write_weights(tensors: dict[str, NDArray[np.float32]], path: Path) -> None:
    from safetensors.numpy import save_file

    try:
        save_file(tensors, path, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot write the weights to {path.parent.parent}: {error}") from error
