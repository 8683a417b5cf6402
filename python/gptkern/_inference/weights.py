"""Reads a loaded model's weights back, and replaces some of them."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gptkern._base import arrays, checks
from gptkern._checkpoints.checkpoint import Origin, Tensor, Weights
from gptkern._checkpoints.pytorch import to_numpy
from gptkern._checkpoints.shapes import names_matching, tensor_shapes
from gptkern._checkpoints.tensors import require_finite
from gptkern._inference.loaded import LoadedModel
from gptkern.config import Config

_Model = TypeVar("_Model", bound=LoadedModel)

_EDITED = " (edited)"


def read_weights(model: LoadedModel, patterns: str | Iterable[str]) -> Weights:
    tensors = model._network.tensors()
    names = names_matching("names", patterns, list(tensors), model.config)
    if lost := _rounded_among(names, model):
        raise ValueError(
            f"this model has {lost[0]!r} only rounded to {model.dtype}; load it with "
            "dtype='float32', or use gptkern.load_weights on its source"
        )
    copies = {name: np.asarray(tensors[name]) for name in names}
    return Weights(copies, model._without_weights)


def with_replaced_weights(model: _Model, weights: Mapping[str, Any]) -> _Model:
    if model.device != "cpu":
        raise ValueError(
            "with_weights runs only on the CPU; for a GPU, edit what gptkern.load_weights gives, "
            "and pass that to GPT2.from_state_dict"
        )
    given = _checked(weights, model.config)
    matrices = {_matrix_of(name, model.config) for name in given}
    if "wte.weight" in matrices:
        matrices.add("wpe.weight")
    missing = sorted(matrices - given.keys())
    if lost := _rounded_among(missing, model):
        raise ValueError(
            f"a bias or a norm is stored with its matrix, and this model has {lost[0]!r} only "
            f"rounded to {model.dtype}; give that too, or load the model with dtype='float32'"
        )
    # They are read first, since the engine serves one call at a time.
    old = model._network.tensors()
    tensors: dict[str, Tensor] = {name: np.asarray(old[name]) for name in missing}
    view = copy.copy(model)
    view._network = model._network.with_tensors({**tensors, **given})
    # Nothing may take the source for this model, as an adapter's base or in a record.
    origin = Origin(model.origin.source.removesuffix(_EDITED) + _EDITED)
    view._without_weights = dataclasses.replace(model._without_weights, origin=origin)
    return view


def _checked(weights: Mapping[str, Any], config: Config) -> dict[str, NDArray[Any]]:
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights must be {{name: array}}, not {checks.describe(weights)}")
    shapes, given = dict(tensor_shapes(config)), {}
    for name, value in weights.items():
        if checks.text("a weight's name", name) not in shapes:
            tied = name == "lm_head.weight" and config.n_classes is None
            advice = "its head is 'wte.weight'" if tied else "weights() gives them all by name"
            raise ValueError(f"this model has no weight {name[:80]!r}; {advice}")
        array = arrays.real(name, to_numpy(name, value) if hasattr(value, "__array__") else value)
        if array.shape != shapes[name]:
            raise ValueError(f"{name} has the shape {array.shape}, but should have {shapes[name]}")
        require_finite(name, array)
        given[name] = array
    return given


def _matrix_of(name: str, config: Config) -> str:
    """The matrix that a tensor is packed with: a norm goes with the one after it."""
    head = "score" if config.n_classes is not None else "wte" if config.tie_weights else "lm_head"
    layer = name.rpartition(".")[0]
    for norm, after in (("ln_1", "attn.c_attn"), ("ln_2", "mlp.c_fc"), ("ln_f", head)):
        layer = layer.replace(norm, after)
    return f"{layer}.weight"


def _rounded_among(names: Iterable[str], model: LoadedModel) -> list[str]:
    exact = {*model._network.vectors, "wpe.weight"}
    return [] if model.dtype == "float32" else [name for name in names if name not in exact]
