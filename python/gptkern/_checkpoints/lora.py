"""Merges a LoRA adapter: a layer's matrix W becomes W + scale * A B, for thin matrices A and B.

The result computes what PEFT does with the adapter unmerged.
"""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gptkern._base.arrays import Shape
from gptkern._checkpoints.adapter_settings import AdapterSettings
from gptkern._checkpoints.checkpoint import Deferred, Tensor
from gptkern._checkpoints.files import reading
from gptkern._checkpoints.layout import Stored
from gptkern._checkpoints.shapes import tensor_shapes
from gptkern._checkpoints.tensors import require_finite, require_floats, take
from gptkern.config import Config

_PREFIX = re.compile(r"^(base_model\.model\.)?(transformer\.)?")
_HEADLESS = re.compile(r"base_model\.model\.(h|wte|wpe)\.")  # trained on GPT2Model
_LOW_RANK = re.compile(r"\.lora_(embedding_)?[AB]\b.*")
_EMBEDDING, _HEAD, _CLASS_HEAD = "wte.weight", "lm_head.weight", "score.weight"
_PIECE = 1 << 21  # values that are in float64 at a time


@dataclass(frozen=True)
class _Update:
    a: NDArray[Any]  # (in, rank)
    b: NDArray[Any]  # (rank, out)
    scale: float
    magnitudes: NDArray[Any] | None  # DoRA's length for each output's column


def merge(
    source: object,
    config: Config,
    base: Mapping[str, Tensor],
    settings: AdapterSettings,
    stored: Stored,
) -> tuple[Config, dict[str, Tensor]]:
    """Checks everything now. Each sum is made only when it is asked for."""
    unused = _with_our_names(stored)
    body = "" if any(map(_HEADLESS.match, stored)) else "transformer."
    adapted = {_LOW_RANK.sub("", name) for name in unused if _LOW_RANK.search(name)}
    whole = {name: unused.pop(name) for name in list(unused) if ".lora_" not in name}

    config, tensors = _with_head(config, base, settings, whole, adapted)
    for name, shape in tensor_shapes(config):
        if name in whole:
            tensors[name] = take(whole, name, shape)
    for name, shape in tensor_shapes(config):
        if len(shape) == 1:
            continue
        module = name.removesuffix(".weight")
        is_head = name in (_HEAD, _CLASS_HEAD)
        peft_name = module if is_head else body + module
        if settings.targets(peft_name) != (module in adapted):
            has, verb = ("has", "leave out") if module in adapted else ("lacks", "name")
            raise ValueError(f"it {has} matrices for {peft_name}, which its target_modules {verb}")
        if module not in adapted:
            continue
        update = _take_update(
            unused, module, shape[::-1] if is_head else shape, settings, peft_name
        )
        tensors[name] = Deferred(partial(_add, source, name, tensors[name], update, is_head))
        if settings.lora_bias and name.startswith("h."):
            bias = take(unused, f"{module}.lora_B.bias", shape[1:]).astype(np.float32)
            if f"{module}.bias" not in tensors:
                raise ValueError(f"lora_bias is set, but the base model's {module} has no bias")
            earlier = np.asarray(tensors[f"{module}.bias"], np.float32)
            tensors[f"{module}.bias"] = earlier + np.float32(update.scale) * bias
    if left := [*whole, *unused]:
        raise ValueError(f"the base model has no place for its tensor {left[0]!r}")
    return config, {name: tensors[name] for name, _ in tensor_shapes(config)}


def _with_our_names(stored: Stored) -> dict[str, NDArray[Any]]:
    tensors: dict[str, NDArray[Any]] = {}
    for key, tensor in stored.items():
        require_floats(key, tensor)
        require_finite(key, tensor)
        if ".original_module." in key and key.replace(".original_module.", ".") in stored:
            continue  # what PEFT keeps of a module that it replaced, and never runs
        name = re.sub(r"\.(base_layer|modules_to_save)\.", ".", _PREFIX.sub("", key))
        name = name.replace("lora_magnitude_vector.weight", "lora_magnitude_vector")
        if name in tensors and not np.array_equal(tensor, tensors[name]):
            raise ValueError(f"tensor {name!r} is there twice, under different names")
        tensors[name] = tensor
    return tensors


def _with_head(
    config: Config,
    base: Mapping[str, Tensor],
    settings: AdapterSettings,
    whole: dict[str, NDArray[Any]],
    adapted: set[str],
) -> tuple[Config, dict[str, Tensor]]:
    """An adapter can bring a class head, add tokens, or part a tied head from the embedding."""
    tensors, changes = dict(base), dict[str, Any]()
    if _CLASS_HEAD in whole:
        if config.head_bias:
            raise ValueError(
                "its class head cannot replace one with a bias; convert the base first"
            )
        changes |= {"n_classes": _n_rows(whole, _CLASS_HEAD), "tie_weights": False}
    elif settings.classifies and config.n_classes is None:
        raise ValueError(
            "it is for a classifier, but neither it nor its base has the head, score.weight; "
            "train with task_type='SEQ_CLS', which saves it"
        )
    elif config.tie_weights:
        if _unties(settings, whole, adapted):
            tensors[_HEAD] = tensors[_EMBEDDING]
            changes["tie_weights"] = False
        else:
            whole.pop(_HEAD, None)
    if _EMBEDDING in whole and (size := _n_rows(whole, _EMBEDDING)) != config.vocab_size:
        changes["vocab_size"] = size
    config = dataclasses.replace(config, **changes)
    if "vocab_size" in changes and not (config.tie_weights or config.n_classes or _HEAD in whole):
        raise ValueError(f"its {_EMBEDDING} has {config.vocab_size:,} tokens, but it lacks {_HEAD}")
    return config, tensors


def _unties(settings: AdapterSettings, whole: dict[str, NDArray[Any]], adapted: set[str]) -> bool:
    """Also fills in `whole`: what is stored for one of two tied layers is the other's too."""
    low_rank = bool(adapted & {"wte", "lm_head"})
    if settings.keeps_tied and low_rank:
        raise ValueError("ensure_weight_tying is not supported with wte or lm_head as a target")
    for name, other in ((_EMBEDDING, _HEAD), (_HEAD, _EMBEDDING)):
        module = "transformer.wte" if name == _EMBEDDING else "lm_head"
        if name in whole and not settings.has_own_copy(module):
            whole.setdefault(other, whole[name])
    if low_rank or (_EMBEDDING in whole) != (_HEAD in whole):
        return True
    return _HEAD in whole and not np.array_equal(whole[_EMBEDDING], whole[_HEAD])


def _n_rows(tensors: Stored, name: str) -> int:
    if tensors[name].ndim != 2:
        raise ValueError(f"tensor {name!r} has the shape {tensors[name].shape}, but is a matrix")
    return len(tensors[name])


def _take_update(
    unused: dict[str, NDArray[Any]],
    module: str,
    shape: Shape,
    settings: AdapterSettings,
    peft_name: str,
) -> _Update:
    (n_in, n_out), rank = shape, settings.rank(peft_name)
    spelling = "{}.lora_embedding_{}" if module in ("wte", "wpe") else "{}.lora_{}.weight"
    return _Update(
        take(unused, spelling.format(module, "A"), (rank, n_in)).T,
        take(unused, spelling.format(module, "B"), (n_out, rank)).T,
        settings.scale(peft_name),
        take(unused, f"{module}.lora_magnitude_vector", (n_out,)) if settings.dora else None,
    )


def _add(
    source: object, name: str, base: Tensor, update: _Update, transposed: bool
) -> NDArray[np.float32]:
    merged = np.array(np.asarray(base), np.float32, order="C")
    matrix = merged.T if transposed else merged
    # With this few bits, every sum of products is exact in float64. So the order in which a
    # processor adds them cannot matter, and the digest of a corpus job is the same on any machine.
    bits = (53 - len(update.b).bit_length()) // 2
    a, b = _rounded(update.a, bits, axis=1), _rounded(update.b, bits, axis=0)
    step = max(1, _PIECE // len(matrix))
    with np.errstate(all="ignore"):
        for start in range(0, matrix.shape[1], step):
            columns = slice(start, start + step)
            piece = a @ b[:, columns]
            piece *= update.scale
            piece += matrix[:, columns]
            if update.magnitudes is not None:
                lengths = np.sqrt(np.square(piece).sum(axis=0))
                piece *= update.magnitudes[columns].astype(np.float64) / lengths
            matrix[:, columns] = piece
    with reading(source):
        require_finite(name, merged)
    return merged


def _rounded(matrix: NDArray[Any], bits: int, axis: int) -> NDArray[np.float64]:
    """Each row or column as whole multiples of one power of two, up to 2**bits of them."""
    values = matrix.astype(np.float64)
    unit = np.frexp(np.abs(values).max(axis, keepdims=True))[1] - bits
    rounded: NDArray[np.float64] = np.ldexp(np.rint(np.ldexp(values, -unit)), unit)
    return rounded
