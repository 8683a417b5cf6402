"""A run's weights as a model: for gptkern to run, or as the files of transformers and PEFT."""

import dataclasses
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from gptkern._checkpoints import adapters, conversion, lora
from gptkern._checkpoints.adapter_settings import AdapterSettings
from gptkern._checkpoints.checkpoint import Checkpoint, Origin
from gptkern._checkpoints.files import Pieces
from gptkern._checkpoints.huggingface import labels_in
from gptkern._checkpoints.safetensors_files import safetensors_pieces
from gptkern._text.classes import GPT2_CLASS
from gptkern._text.settings import SETTINGS, parse, with_class
from gptkern._training.options import LoRA
from gptkern._training.run import Run
from gptkern._training.setup import Base, is_adapter

# In the order of writing. An adapter's settings come last, since they make it take effect.
FILE_NAMES = (*conversion.FILE_NAMES, *reversed(adapters.FILE_NAMES))


def merged(run: Run) -> Checkpoint:
    """Its tensors are the run's own arrays, or are made from them, so use it within the turn."""
    model = _without_adapters(run)
    if run.setup.lora is None:
        return model
    settings = AdapterSettings(_adapter_settings(run.setup.lora, model, None))
    stored = {f"{name}.weight": run.weights[name] for name in filter(is_adapter, run.weights)}
    _, tensors = lora.merge(model.origin.source, model.config, model.tensors, settings, stored)
    return dataclasses.replace(model, tensors=tensors)


def files(run: Run, folder: Path) -> dict[str, Pieces]:
    """An adapter whose base has no name gets that base beside it."""
    model, setup = _without_adapters(run), run.setup
    if setup.lora is None:
        return conversion.model_files(model)
    contents = _tokenizer_alone(model) if setup.base else conversion.model_files(model)
    settings = _adapter_settings(setup.lora, model, setup.base or Base(str(folder.resolve()), None))
    contents[adapters.SETTINGS_FILE] = [(json.dumps(settings, indent=2) + "\n").encode()]
    contents[adapters.WEIGHT_FILES[0]] = _adapter_weights(run, model)
    return contents


def _tokenizer_alone(model: Checkpoint) -> dict[str, Pieces]:
    """An adapter's folder has no config.json from which transformers could tell the class."""
    files = model.tokenizer.files()
    with suppress(ValueError, AttributeError):  # a damaged tokenizer must not cost the save
        is_gpt2s_kind = "tokenizer.json" in files or "vocab.json" in files
        if is_gpt2s_kind and not parse(files, SETTINGS).get("tokenizer_class"):
            files = with_class(files, GPT2_CLASS)
    return {name: [content] for name, content in files.items()}


def _without_adapters(run: Run) -> Checkpoint:
    tensors = {name: array for name, array in run.weights.items() if not is_adapter(name)}
    return dataclasses.replace(run.setup.model, tensors=tensors, origin=Origin("a trained model"))


def _adapter_settings(options: LoRA, model: Checkpoint, base: Base | None) -> dict[str, Any]:
    classifies = model.config.n_classes is not None
    return {
        "peft_type": "LORA",
        "task_type": "SEQ_CLS" if classifies else "CAUSAL_LM",
        "base_model_name_or_path": base and base.source,
        "revision": base and base.revision,
        "r": options.rank,
        "lora_alpha": options.alpha,
        "target_modules": list(options.targets),
        "fan_in_fan_out": True,
        "modules_to_save": ["score"] if classifies else None,
    }


def _adapter_weights(run: Run, model: Checkpoint) -> Pieces:
    """The adapters, and in whole any other weight that is not the base's."""
    own = set(run.setup.own)
    if model.config.head_bias:  # which transformers' layout has moved into the final norm
        own.add("ln_f.bias")
    tensors = {}
    for key, tensor in conversion.transformers_tensors(model).items():
        if (name := key.removeprefix("transformer.")) in own:
            module, _, kind = name.rpartition(".")
            wrapped = f"{module}.lora_A" in run.weights
            tensors[key.removesuffix(kind) + "base_layer." * wrapped + kind] = tensor
    for name in filter(is_adapter, run.weights):
        tensors[f"transformer.{name}.weight"] = (run.weights[name].shape, run.weights[name])
    labels = labels_in(model.settings, model.config)
    return safetensors_pieces(
        {f"base_model.model.{key}": tensor for key, tensor in tensors.items()},
        {adapters.LABELS_KEY: json.dumps(labels)} if labels else {},
    )
