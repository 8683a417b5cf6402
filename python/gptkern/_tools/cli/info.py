"""gptkern info"""

import dataclasses
from typing import Any

import click
from click.core import ParameterSource

import gptkern
from gptkern._base import checks
from gptkern._base.system import system
from gptkern._tools.cli.options import ModelSource, json_option, model_options
from gptkern._tools.cli.output import print_facts, print_json, write


@click.command()
@json_option
@model_options
def info(as_json: bool, source: ModelSource) -> None:
    """Describe this machine, or a model.

    With --model, it also checks that model's files, and shows its shape and size.

    \b
    Examples:
      gptkern info
      gptkern info --model distilbert/distilgpt2
    """
    machine = {"processor": system.processor_name(), **gptkern.info()}
    machine["threads"] = checks.threads(source.threads)
    named = click.get_current_context().get_parameter_source("model") != ParameterSource.DEFAULT
    model = _describe(source) if named or source.revision else None
    if as_json:
        print_json(machine | ({"model": model} if model else {}))
        return
    print_facts(_machine_facts(machine))
    if model:
        write("\n")
        print_facts(_model_facts(model))


def _describe(source: ModelSource) -> dict[str, Any]:
    config = source.open().config
    return {
        "source": source.model,
        **dataclasses.asdict(config),
        "num_parameters": config.num_parameters,
        "dtype": source.dtype,
        "num_bytes": config.num_bytes(source.dtype),
    }


def _machine_facts(machine: dict[str, Any]) -> dict[str, object]:
    devices = ", ".join(machine["cuda_devices"]) or "built, but no device found"
    return {
        "gptkern": machine["version"],
        "processor": machine["processor"],
        "instruction set": f"{machine['isa']} (available: {', '.join(machine['available_isas'])})",
        "threads": machine["threads"],
        "CUDA": devices if machine["cuda_built"] else "not built",
    }


def _model_facts(model: dict[str, Any]) -> dict[str, object]:
    head = "tied to the embedding" if model["tie_weights"] else "untied"
    return {
        "model": model["source"],
        "layers": model["n_layers"],
        "width": f"{model['emb_dim']:,}",
        "heads": model["n_heads"],
        "context": f"{model['context_length']:,}",
        "vocabulary": f"{model['vocab_size']:,}",
        "output head": f"{model['n_classes']} classes" if model["n_classes"] else head,
        "parameters": f"{model['num_parameters']:,}",
        "size": f"{model['num_bytes'] / 1e6:,.1f} MB in {model['dtype']}",
    }
