"""Converts the model for each peer in the race."""

import os
from importlib import import_module
from pathlib import Path

import click
from huggingface_hub import snapshot_download

from bench import options
from bench.peer_models import SOURCE_FILE, Source
from bench.report import progress
from bench.runtimes import PEERS, missing
from bench.worker import NO_TELEMETRY
from gptkern import load_weights

CONVERTED = [name for name, peer in PEERS.items() if peer.converts]
FILES = ["config.json", "vocab.json", "merges.txt", "tokenizer*.json", "model.safetensors"]


@click.command()
@click.argument("folder", type=options.FOLDER)
@options.some_of("--peers", CONVERTED, "Whose models to write")
@options.model
def peer_models(folder: Path, peers: list[str], model: str) -> None:
    """Write each installed peer's models into a subfolder of FOLDER, replacing earlier ones."""
    os.environ.update(NO_TELEMETRY)
    with options.one_line_errors():
        config, weights = load_weights(model)
    plain = config.activation == "gelu_tanh" and config.qkv_bias and config.bias
    if not plain or not config.scale_attention or config.scale_attention_by_layer:
        raise click.ClickException(f"{model} changes GPT-2's arithmetic; the converters do not")
    files = model if Path(model).is_dir() else snapshot_download(model, allow_patterns=FILES)
    source = Source(Path(files), config, weights)
    for name in peers:
        if absent := missing(PEERS[name].modules):
            progress(f"{name} is left out: {' and '.join(absent)} must be installed.")
            continue
        progress(f"Writing {name}'s models")
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / SOURCE_FILE).unlink(missing_ok=True)
        import_module(f"bench.peer_models.{PEERS[name].driver}").write(source, folder / name)
        (folder / name / SOURCE_FILE).write_text(model, encoding="utf-8")
