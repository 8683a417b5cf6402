"""The checkpoints of nanoGPT and build-nanogpt."""

from collections.abc import Mapping
from typing import Any

from gptkern._checkpoints.layout import Layout, Stored

_FIELDS = {
    "vocab_size": "vocab_size",
    "block_size": "context_length",
    "n_embd": "emb_dim",
    "n_head": "n_heads",
    "n_layer": "n_layers",
}
_GELU_GUESS = (
    "does not say which GELU it was trained with, so nanoGPT's is used: pass activation='gelu' "
    "(--activation) to confirm that, or activation='gelu_tanh' for build-nanogpt or llm.c"
)
_TANH_GUESS = (
    "has the layers of {}, so the tanh GELU is used: pass activation='gelu_tanh' (--activation) to "
    "confirm that, or activation='gelu' if it was trained with the exact one"
)
# What tells the programs apart: the layers of a block that have no weights.
_WEIGHTED = {"attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"}
_EARLY_NANOGPT = {"attn.attn_dropout", "attn.resid_dropout", "mlp.dropout"}  # GELU was a function
_NANOGPT = {*_EARLY_NANOGPT, "mlp.gelu"}
_BUILD_NANOGPT = {"mlp.gelu"}


def matches(stored: Stored) -> bool:
    """It has Hugging Face's names, but (out, in) matrices."""
    qkv = stored.get("h.0.attn.c_attn.weight")
    return qkv is not None and qkv.ndim == 2 and qkv.shape[0] == 3 * qkv.shape[1]


def layout(content: Mapping[Any, Any], state: Mapping[Any, Any], stored: Stored) -> Layout:
    """nanoGPT has the erf GELU and saves `model_args`; build-nanogpt has tanh and a `config`."""
    if "model_args" in content:
        stated = _stated("model_args", content["model_args"])
        return _by_layers(stated, state, may_be_another=False)
    config = content.get("config")
    fields = config if isinstance(config, Mapping) else getattr(config, "__dict__", {})
    if set(fields) == set(_FIELDS):
        return Layout(_stated("config", fields) | {"activation": "gelu_tanh"}, transposed=True)
    # A dictionary may hold any options of training, but a GPTConfig describes the model.
    stated = {} if isinstance(config, Mapping) else _stated("config", fields)
    return _by_layers(stated, state, may_be_another="ln_f.bias" in stored)  # theirs have biases


def _by_layers(stated: dict[str, Any], state: Mapping[Any, Any], *, may_be_another: bool) -> Layout:
    """PyTorch's state dicts list all of a model's layers. Copies and safetensors files do not."""
    names = (str(name).partition("h.0.")[2] for name in getattr(state, "_metadata", None) or ())
    layers = {name for name in names if "." in name} - _WEIGHTED
    activation, guess = "gelu", None
    if layers == _EARLY_NANOGPT:
        activation, guess = "gelu_tanh", _TANH_GUESS.format("nanoGPT before June 2023")
    elif may_be_another and layers == _BUILD_NANOGPT:
        activation, guess = "gelu_tanh", _TANH_GUESS.format("build-nanogpt and llm.c")
    elif may_be_another and layers != _NANOGPT:
        guess = _GELU_GUESS
    return Layout(stated | {"activation": activation}, transposed=True, guess=guess)


def _stated(name: str, arguments: object) -> dict[str, Any]:
    if not isinstance(arguments, Mapping):
        raise ValueError(f"{name} must be a dictionary, not {type(arguments).__name__}")
    for key in arguments:
        if key not in (*_FIELDS, "bias", "dropout"):
            raise ValueError(f"{name} has {key!r}, which nanoGPT does not; it is not supported")
    stated = {field: arguments[key] for key, field in _FIELDS.items() if key in arguments}
    if "bias" in arguments:
        stated["bias"] = stated["qkv_bias"] = arguments["bias"]
    return stated
