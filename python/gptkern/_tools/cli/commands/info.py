"""gptkern info"""

import dataclasses
from typing import Any

import click

import gptkern
from gptkern import _engine
from gptkern._base import checks
from gptkern._base.options import among
from gptkern._base.system import system
from gptkern._checkpoints.options import Loading
from gptkern._tools.cli.model_flags import ModelSource, is_model_named, model_flags
from gptkern._tools.cli.output import json_flag, print_facts, print_json, write


@click.command("info")
@json_flag
@model_flags
def command(as_json: bool, source: ModelSource) -> None:
    """Describe this machine, or a model.

    With --model, it also checks that model's files, and shows its shape and size.

    \b
    Examples:
      gptkern info
      gptkern info --model distilbert/distilgpt2
    """
    machine = {"processor": system.processor_name(), **gptkern.info()}
    machine["threads"] = checks.threads(source.options["threads"])
    model = _describe(source) if is_model_named() or source.options["revision"] else None
    if as_json:
        print_json(machine | ({"model": model} if model else {}))
        return
    print_facts(_machine_facts(machine))
    if model:
        write("\n")
        print_facts(_model_facts(model))


def _describe(source: ModelSource) -> dict[str, Any]:
    config = gptkern.load_config(source.name, **among(Loading, source.options))
    return {
        "source": source.name,
        **dataclasses.asdict(config),
        "num_parameters": config.num_parameters,
        "dtype": source.options["dtype"],
        "num_bytes": config.num_bytes(source.options["dtype"]),
    }


def _machine_facts(machine: dict[str, Any]) -> dict[str, object]:
    return {
        "gptkern": machine["version"],
        "processor": machine["processor"],
        "instruction set": f"{machine['isa']} (available: {', '.join(machine['available_isas'])})",
        "threads": machine["threads"],
        "CUDA": _gpus(machine["cuda_devices"]) if machine["cuda_built"] else "not built",
    }


def _gpus(usable: list[str]) -> str:
    return ", ".join(usable) or f"built, but {_engine.why_no_gpu()}"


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
