"""Writes other projects' formats from their documentation, sharing no code with the readers."""

import struct

import ml_dtypes
import numpy as np

LLMC_BLOCK = ["ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"]


def llmc_bytes(config, weights, version=3):
    padded = -(-config.vocab_size // 128) * 128
    sizes = [config.context_length, config.vocab_size, config.n_layers, config.n_heads]
    header = struct.pack("<8i", 20240326, version, *sizes, config.emb_dim, padded).ljust(
        1024, b"\0"
    )
    tensors = [np.pad(weights["wte.weight"], ((0, padded - config.vocab_size), (0, 0)))]
    tensors.append(weights["wpe.weight"])
    for module in LLMC_BLOCK:
        for part in ("weight", "bias"):
            tensors += [weights[f"h.{n}.{module}.{part}"].T for n in range(config.n_layers)]
    tensors += [weights["ln_f.weight"], weights["ln_f.bias"]]
    dtype = ml_dtypes.bfloat16 if version == 5 else np.float32
    return header + b"".join(tensor.astype(dtype).tobytes() for tensor in tensors)


def nanogpt_state(weights):
    """Its linear layers are PyTorch's, (out, in); its head is stored, although tied."""
    state = {
        f"transformer.{name}": np.ascontiguousarray(tensor.T if name.startswith("h.") else tensor)
        for name, tensor in weights.items()
    }
    return state | {"lm_head.weight": state["transformer.wte.weight"]}


def nanogpt_checkpoint(torch, config, weights):
    """What train.py saves of a compiled model."""
    state = {f"_orig_mod.{name}": torch.tensor(v) for name, v in nanogpt_state(weights).items()}
    model_args = {
        "n_layer": config.n_layers,
        "n_head": config.n_heads,
        "n_embd": config.emb_dim,
        "block_size": config.context_length,
        "bias": config.bias,
        "vocab_size": config.vocab_size,
        "dropout": 0.2,
    }
    optimizer = torch.optim.AdamW([torch.zeros(2, requires_grad=True)]).state_dict()
    rest = {"iter_num": 2000, "best_val_loss": torch.tensor(1.5), "config": {"dataset": "own"}}
    return {"model": state, "optimizer": optimizer, "model_args": model_args, **rest}


def liven(torch, module):
    """Moves every parameter off its initial value, so that a mixed-up bias or scale shows."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.15 * torch.randn(parameter.shape, generator=generator)
    return module.eval().requires_grad_(False)
