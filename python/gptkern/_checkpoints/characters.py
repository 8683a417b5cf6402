"""A tokenizer's files for single characters, such as those that nanoGPT's meta.pkl lists."""

import io
import json
import pickle
import pickletools
from collections.abc import Mapping
from typing import Any, NoReturn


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


def files_for_meta(meta: bytes) -> dict[str, bytes]:
    """meta.pkl as Hugging Face's files."""
    return files_for_characters(_read_table(meta))


def files_for_characters(ids: Mapping[str, int], special: str | None = None) -> dict[str, bytes]:
    """Each character is an added token, and nothing merges. `special` is one of the keys."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer: dict[str, Any] = {
        "version": "1.0",
        "added_tokens": [
            {"id": id_, "content": text, **flags, "special": text == special}
            for text, id_ in ids.items()
        ],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False},
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": ids, "merges": []},
    }
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
    return {
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": json.dumps(settings).encode(),
    }
