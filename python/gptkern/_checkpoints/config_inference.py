"""Works out a Config from what a format states and from the shapes of its tensors."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gptkern._base.errors import NotInCheckpointError
from gptkern._checkpoints.layout import Layout, Stored
from gptkern._checkpoints.shapes import block_shapes
from gptkern.config import Config

_STANDARD_HEADS = {(768, 12): 12, (1024, 24): 16, (1280, 36): 20, (1600, 48): 25}  # width, layers
_LAYER = re.compile(r"\w+\.(\d{1,9})\.")


def infer_config(source: object, stored: Stored, layout: Layout, n_heads: int | None) -> Config:
    def find(name: str) -> NDArray[Any] | None:
        return stored.get(layout.stored_as(name)[0])

    def matrix_shape(name: str) -> tuple[int, ...]:
        tensor, own_name = find(name), layout.stored_as(name)[0]
        if tensor is None:
            raise ValueError(f"tensor {own_name!r} is missing")
        if tensor.ndim != 2:
            raise ValueError(f"tensor {own_name!r} has the shape {tensor.shape}, but is a matrix")
        return tensor.shape

    layers = {int(match[1]) for name in stored if (match := _LAYER.match(name))}

    def in_any_block(name: str) -> bool:
        return any(find(f"h.{layer}.{name}") is not None for layer in layers)

    vocab_size, width = matrix_shape("wte.weight")
    hidden = matrix_shape("h.0.mlp.c_fc.weight")[0 if layout.transposed else 1]
    other_biases = [name for name in block_shapes(Config()) if name.endswith(".bias")]
    classifies = find("score.weight") is not None
    fields: dict[str, Any] = {
        "vocab_size": vocab_size,
        "context_length": matrix_shape("wpe.weight")[0],
        "emb_dim": width,
        "n_layers": max(layers) + 1,
        "hidden_dim": None if hidden == 4 * width else hidden,
        "qkv_bias": in_any_block("attn.c_attn.bias"),
        "bias": find("ln_f.bias") is not None or any(map(in_any_block, other_biases)),
        "tie_weights": not classifies and _is_tied(find("lm_head.weight"), find("wte.weight")),
        "n_classes": matrix_shape("score.weight")[0] if classifies else None,
        "head_bias": classifies and find("score.bias") is not None,
    }
    if layout.stated.get("n_layers", fields["n_layers"]) != fields["n_layers"]:
        raise ValueError(
            f"its config claims {layout.stated['n_layers']!r} layers (n_layer), "
            f"but its tensors make {fields['n_layers']}"
        )
    if layout.stated.get("tie_weights") and not fields["tie_weights"]:
        raise ValueError("its config has tie_weights=True, but its head is not its embedding")
    fields |= layout.stated
    if n_heads is not None and fields.setdefault("n_heads", n_heads) != n_heads:
        raise ValueError(f"it has {fields['n_heads']!r} heads, but n_heads={n_heads} was given")
    if "n_heads" not in fields:
        fields["n_heads"] = _standard_heads(source, width, fields["n_layers"])
    return Config(**fields)


def _is_tied(head: NDArray[Any] | None, embedding: NDArray[Any] | None) -> bool:
    if head is None or embedding is None:
        return True
    step = 1024  # rows at a time: small temporaries, and an early exit
    return head.shape == embedding.shape and all(
        np.array_equal(head[row : row + step], embedding[row : row + step])
        for row in range(0, len(head), step)
    )


def _standard_heads(source: object, width: int, n_layers: int) -> int:
    if (width, n_layers) not in _STANDARD_HEADS:
        raise NotInCheckpointError(
            f"{source}: no config.json or model_args gives its number of attention heads, and "
            f"width {width} with {n_layers} layers is none of GPT-2's four shapes; "
            "pass n_heads= (--n-heads)"
        )
    return _STANDARD_HEADS[width, n_layers]
