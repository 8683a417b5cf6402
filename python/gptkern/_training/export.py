"""A run's weights as a model: for gptkern to run, or as the files of transformers and PEFT."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from gptkern._checkpoints import adapters, conversion, lora, text_rule
from gptkern._checkpoints.adapter_settings import AdapterSettings
from gptkern._checkpoints.checkpoint import Checkpoint, Origin
from gptkern._checkpoints.files import Pieces, read_json_object
from gptkern._checkpoints.huggingface import labels_in
from gptkern._checkpoints.safetensors_files import safetensors_pieces
from gptkern._training.options import LoRA
from gptkern._training.setup import AdapterBase, is_adapter
from gptkern._training.train_state import TrainState

# In the order of writing. An adapter's settings come last, since they make it take effect.
FILE_NAMES = (*conversion.FILE_NAMES, *reversed(adapters.FILE_NAMES))


def merged(state: TrainState) -> Checkpoint:
    """Its tensors are the run's own arrays, or are made from them, so use it within the turn."""
    model = _without_adapters(state)
    if state.setup.lora is None:
        return model
    settings = AdapterSettings(_adapter_settings(state.setup.lora, model))
    stored = {f"{name}.weight": state.weights[name] for name in filter(is_adapter, state.weights)}
    _, tensors = lora.merge(model.origin.source, model.config, model.tensors, settings, stored)
    return dataclasses.replace(model, tensors=tensors)


def files(state: TrainState, folder: Path) -> dict[str, Pieces]:
    """An adapter whose base has no name gets that base beside it."""
    model, setup = _without_adapters(state), state.setup
    if setup.lora is None:
        return conversion.model_files(model)
    contents = (conversion.tokenizer_files if setup.base else conversion.model_files)(model)
    settings = _adapter_settings(setup.lora, model) | _naming(setup.base, folder)
    contents[adapters.SETTINGS_FILE] = conversion.json_file(settings)
    contents[adapters.WEIGHT_FILES[0]] = _adapter_weights(state, model)
    return contents


def renamed_base(state: TrainState, folder: Path) -> dict[str, Pieces]:
    """For an adapter that an earlier save left there, since its base may have moved."""
    if not (state.setup.base and (path := folder / adapters.SETTINGS_FILE).is_file()):
        return {}
    settings = read_json_object(path) | _naming(state.setup.base, folder)
    return {path.name: conversion.json_file(settings)}


def _naming(base: AdapterBase | None, folder: Path) -> dict[str, str | None]:
    name = base.name_in(folder) if base else "."
    return {"base_model_name_or_path": name, "revision": base.revision if base else None}


def _without_adapters(state: TrainState) -> Checkpoint:
    tensors = {name: array for name, array in state.weights.items() if not is_adapter(name)}
    return dataclasses.replace(state.setup.model, tensors=tensors, origin=Origin("a trained model"))


def _adapter_settings(options: LoRA, model: Checkpoint) -> dict[str, Any]:
    classifies = model.config.n_classes is not None
    return {
        "peft_type": "LORA",
        "task_type": "SEQ_CLS" if classifies else "CAUSAL_LM",
        "r": options.rank,
        "lora_alpha": options.alpha,
        "target_modules": list(options.targets),
        "fan_in_fan_out": True,
        "modules_to_save": ["score"] if classifies else None,
    }


def _adapter_weights(state: TrainState, model: Checkpoint) -> Pieces:
    """The adapters, and in whole any other weight that is not the base's."""
    own = set(state.setup.own)
    if model.config.head_bias:  # which transformers' layout has moved into the final norm
        own.add("ln_f.bias")
    tensors = {}
    for key, tensor in conversion.transformers_tensors(model).items():
        if (name := key.removeprefix("transformer.")) in own:
            module, _, kind = name.rpartition(".")
            wrapped = f"{module}.lora_A" in state.weights
            tensors[key.removesuffix(kind) + "base_layer." * wrapped + kind] = tensor
    for name in filter(is_adapter, state.weights):
        tensors[f"transformer.{name}.weight"] = (state.weights[name].shape, state.weights[name])
    metadata = {}
    if labels := labels_in(model.settings, model.config):
        metadata[adapters.LABELS_KEY] = json.dumps(labels)
    if model.config.n_classes:
        rule = text_rule.TextRule.stored_in(model.settings)
        metadata[text_rule.KEY] = json.dumps(rule.settings()[text_rule.KEY])
    if state.setup.base and state.setup.base.digest:
        metadata[adapters.BASE_KEY] = state.setup.base.digest
    named = {f"base_model.model.{key}": tensor for key, tensor in tensors.items()}
    return safetensors_pieces(named, metadata)
