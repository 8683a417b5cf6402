"""nanoGPT's ckpt.pt, and the meta.pkl that holds a vocabulary of characters."""

import io
import json
import pickle
import pickletools
from collections.abc import Mapping
from typing import Any, NoReturn

from gptkern._checkpoints.layout import Layout, Stored

_FIELDS = {
    "vocab_size": "vocab_size",
    "block_size": "context_length",
    "n_embd": "emb_dim",
    "n_head": "n_heads",
    "n_layer": "n_layers",
}


def matches(stored: Stored) -> bool:
    """It has Hugging Face's names, but (out, in) matrices."""
    qkv = stored.get("h.0.attn.c_attn.weight")
    return qkv is not None and qkv.ndim == 2 and qkv.shape[0] == 3 * qkv.shape[1]


def layout(model_args: object) -> Layout:
    if not isinstance(model_args, Mapping):
        raise ValueError(f"model_args must be a dictionary, not {type(model_args).__name__}")
    for key in model_args:
        if key not in (*_FIELDS, "bias", "dropout"):
            raise ValueError(f"model_args has {key!r}, which nanoGPT does not; it is not supported")
    stated = {field: model_args[key] for key, field in _FIELDS.items() if key in model_args}
    if "bias" in model_args:
        stated["bias"] = stated["qkv_bias"] = model_args["bias"]
    return Layout(stated | {"activation": "gelu"}, transposed=True)


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise PermissionError(f"refused, because loading it would run code ({module}.{name})")


def _read_table(meta: bytes) -> dict[Any, Any]:
    try:
        # The unpickler allocates whatever a length or a memo index claims; genops does not.
        for code, argument, _ in pickletools.genops(meta):
            if "PUT" in code.name and int(argument or 0) > len(meta):
                raise IndexError(argument)
        return dict(_PlainUnpickler(io.BytesIO(meta)).load()["stoi"])
    except PermissionError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise ValueError("not a meta.pkl of nanoGPT, with its table `stoi`") from error


def character_tokenizer_files(meta: bytes) -> dict[str, bytes]:
    """meta.pkl as Hugging Face's files: each character is an added token, and nothing merges."""
    ids = _read_table(meta)
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    tokenizer: dict[str, Any] = {
        "version": "1.0",
        "added_tokens": [{"id": id_, "content": text, **flags} for text, id_ in ids.items()],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False},
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": ids, "merges": []},
    }
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
    return {
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": json.dumps(settings).encode(),
    }
