"""Hugging Face's config.json, read and written."""

from collections.abc import Mapping, Sequence
from typing import Any

from gptkern._base import checks
from gptkern._checkpoints import text_rule
from gptkern._checkpoints.layout import Layout
from gptkern._checkpoints.places import Place
from gptkern.config import Config

_FIELDS = {
    "vocab_size": "vocab_size",
    "n_positions": "context_length",
    "n_embd": "emb_dim",
    "n_head": "n_heads",
    "n_layer": "n_layers",
    "n_inner": "hidden_dim",
    "layer_norm_epsilon": "eps",
    "scale_attn_weights": "scale_attention",
    "scale_attn_by_inverse_layer_idx": "scale_attention_by_layer",
}
_ALIASES = {
    "max_position_embeddings": "n_positions",
    "hidden_size": "n_embd",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}
ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_accurate": "gelu_tanh",
    "gelu_python_tanh": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
_UNSUPPORTED = ("add_cross_attention", "auto_map", "pruned_heads", "quantization_config")
_TOKENS = {"bos_token_id": "bos_id", "eos_token_id": "eos_id"}
# These two are ours: transformers keeps them and ignores them.
_PADDED = "gptkern_classify_padded"
_CHOSEN_IDS = "gptkern_chosen_token_ids"  # a start and an end that win over the tokenizer's


def matches(settings: Mapping[str, Any]) -> bool:
    """Other projects also write files named config.json."""
    return any(key in settings for key in ("model_type", "n_positions", "activation_function"))


def layout(settings: Mapping[str, Any]) -> Layout:
    if (kind := settings.get("model_type", "gpt2")) != "gpt2":
        raise ValueError(f"model_type is {kind!r}, but only the architecture 'gpt2' is supported")
    for key in _UNSUPPORTED:
        if settings.get(key):
            raise ValueError(f"{key} is set, which is not supported")
    settings = {_ALIASES.get(key, key): value for key, value in settings.items()}
    stated = {field: settings[key] for key, field in _FIELDS.items() if key in settings}
    activation = settings.get("activation_function", "gelu_new")
    stated["activation"] = ACTIVATIONS[
        checks.choice("activation_function", activation, list(ACTIVATIONS))
    ]
    # Only a stored head can confirm that it is tied, so True states nothing.
    if not checks.flag("tie_word_embeddings", settings.get("tie_word_embeddings", True)):
        stated["tie_weights"] = False
    vocab_size = checks.integer("vocab_size", settings.get("vocab_size", Config.vocab_size))
    for key, field in _TOKENS.items():
        stated[field] = next(iter(token_ids(key, settings, vocab_size)), None)
    return Layout(stated | {"classify_padded": settings.get(_PADDED, False)})


def token_ids(key: str, settings: Mapping[str, Any], vocab_size: int) -> list[int]:
    """transformers writes 50256 unless told otherwise, however small the vocabulary."""
    value = settings.get(key)
    listed = value if isinstance(value, list) else [] if value is None else [value]
    return [id_ for id_ in listed if 0 <= checks.integer(key, id_, -1) < vocab_size]


def carried(settings: Mapping[str, Any], place: Place) -> dict[str, Any]:
    """What is kept of a config.json: not the path that it was once read from."""
    kept = {key: value for key, value in settings.items() if key != "_name_or_path"}
    if kept.get(_PADDED) is False and text_rule.KEY not in kept:
        kept |= text_rule.unstored(place).settings()
    text_rule.TextRule.stored_in(kept)
    return kept


def has_chosen_ids(settings: Mapping[str, Any], config: Config) -> bool:
    """Whether the start and end ids are still those that a caller's Config gave."""
    return settings.get(_CHOSEN_IDS) == [config.bos_id, config.eos_id]


def label_settings(labels: Sequence[str]) -> dict[str, Any]:
    return {
        "id2label": {str(number): label for number, label in enumerate(labels)},
        "label2id": {label: number for number, label in enumerate(labels)},
    }


def labels_in(settings: Mapping[str, Any], config: Config) -> list[str] | None:
    """The names of a class head's classes, if the settings have one for each."""
    labels, numbers = settings.get("id2label"), range(config.n_classes or 0)
    if numbers and isinstance(labels, dict) and set(labels) == set(map(str, numbers)):
        return [str(labels[str(number)]) for number in numbers]
    return None


def settings_for(
    config: Config, earlier: Mapping[str, Any], *, chosen_ids: bool = False
) -> dict[str, Any]:
    """The config.json of a float32 model, with whatever else an earlier one said."""
    outdated = (*_ALIASES, "dtype", "torch_dtype", _CHOSEN_IDS)
    settings = {key: value for key, value in earlier.items() if key not in outdated}
    settings |= {key: getattr(config, field) for key, field in (_FIELDS | _TOKENS).items()}
    if isinstance(ends := earlier.get("eos_token_id"), list) and config.eos_id is not None:
        settings["eos_token_id"] = list(dict.fromkeys([config.eos_id, *ends]))
    settings |= {
        "model_type": "gpt2",
        "n_ctx": config.context_length,  # which llama.cpp's converter reads
        "architectures": [
            "GPT2ForSequenceClassification" if config.n_classes else "GPT2LMHeadModel"
        ],
        "activation_function": "gelu" if config.activation == "gelu" else "gelu_new",
        "tie_word_embeddings": config.tie_weights,
    }
    if chosen_ids:
        settings[_CHOSEN_IDS] = [config.bos_id, config.eos_id]
    if config.n_classes is not None:
        settings[_PADDED] = config.classify_padded
        settings |= text_rule.TextRule.stored_in(earlier).settings()
        if (
            not isinstance(labels := settings.get("id2label"), dict)
            or len(labels) != config.n_classes
        ):
            settings["id2label"] = {str(n): f"LABEL_{n}" for n in range(config.n_classes)}
    return settings
