"""A GPT-2 of any size, for measurements that do not depend on the weights' values."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from gptkern import Config


def tensor_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """In GPT-2's own layout, with every bias and a tied head."""
    width, hidden = config.emb_dim, config.feed_forward_dim
    block = {
        "ln_1": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (width, hidden),
        "mlp.c_proj": (hidden, width),
    }
    layers = {f"h.{n}.{name}": block[name] for n in range(config.n_layers) for name in block}
    shapes = {
        "wte.weight": (config.vocab_size, width),
        "wpe.weight": (config.context_length, width),
    }
    for name, shape in {"ln_f": (width,), **layers}.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return shapes


def write_checkpoint(folder: Path, config: Config, spread: float = 0.2) -> Path:
    """Tensors of one shape share their values, which changes nothing for the reader."""
    generator, shapes = np.random.default_rng(0), tensor_shapes(config)
    values = {
        shape: spread * generator.standard_normal(shape, np.float32)
        for shape in sorted(set(shapes.values()))
    }
    settings = {
        "model_type": "gpt2",
        "vocab_size": config.vocab_size,
        "n_positions": config.context_length,
        "n_embd": config.emb_dim,
        "n_head": config.n_heads,
        "n_layer": config.n_layers,
        "bos_token_id": config.bos_id,
        "eos_token_id": config.eos_id,
    }
    folder.mkdir(exist_ok=True)
    save_file({name: values[shape] for name, shape in shapes.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(settings))
    return folder


def write_byte_tokenizer(folder: Path) -> None:
    """A token for each byte, in GPT-2's spelling, and then the end of text."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [*map(chr, [*printable, *range(256, 512 - len(printable))]), "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
