"""One driver for each runtime. An entry such as "llama.cpp:Q8_0" names a runtime and a type."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Protocol

import numpy as np

TokenRows = list[list[int]]


class Runtime(Protocol):
    def generate(self, rows: TokenRows, new_tokens: int) -> TokenRows:
        """Continues rows of one length greedily, past any end-of-text token."""

    def read(self, prompt: list[int]) -> int:
        """Fills a cache from which generation could go on, and returns the likeliest next token."""
        return self.generate([prompt], 1)[0][0]

    def score(self, rows: TokenRows) -> Sequence[np.ndarray]:
        """The log-probability of every token but the first of each row."""

    def logits(self, ids: list[int]) -> np.ndarray:
        """(tokens, vocabulary), from the same arithmetic as `score`."""


@dataclass(frozen=True)
class Peer:
    driver: str  # the module here; its class has the same name in camel case
    packages: tuple[str, ...]  # whose versions are stored
    modules: tuple[str, ...]  # needed to convert the model and to run it
    dtypes: tuple[str, ...]
    converts: bool = True
    # Without the processor's own instructions, these types are outrun by the peer's others.
    native_only: tuple[str, ...] = ()


# A type that ends in "-body" leaves the head in floating point. Rounding the head causes nearly all
# of an 8-bit GPT-2's error.
PEERS = {
    "transformers": Peer(
        "transformers",
        ("transformers", "torch"),
        ("torch", "transformers"),
        ("float32", "float32-tuned", "bfloat16"),
        converts=False,
        native_only=("bfloat16",),
    ),
    "llama.cpp": Peer(
        "llama_cpp",
        ("llama-cpp-python",),
        ("llama_cpp", "gguf"),
        ("float32", "float16", "bfloat16", "Q8_0-body", "Q8_0", "Q4_0"),
        native_only=("bfloat16",),
    ),
    "ctranslate2": Peer(
        "ctranslate2",
        ("ctranslate2",),
        ("ctranslate2", "torch", "transformers"),
        ("float32", "int8"),
    ),
    "onnxruntime": Peer(
        "onnxruntime",
        ("onnxruntime",),
        ("onnxruntime", "onnx"),
        ("float32", "int8-body", "int8-blocks", "int8"),
    ),
    "openvino": Peer(
        "openvino",
        ("openvino",),
        ("openvino",),
        ("float32", "float16", "bfloat16", "int8-body", "int8"),
        native_only=("bfloat16",),
    ),
}


# gptkern asks for huge pages and keeps its buffers. This has glibc do both for a peer.
PEER_ALLOCATOR = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:"
    "glibc.malloc.trim_threshold=0x1000000000"
}
# One more pass over the weights costs about as much as this many tokens of padding.
PASS_TOKENS = 16


def is_peer(entry: str) -> bool:
    return not entry.startswith("gptkern:")


def drafts(entry: str) -> bool:
    return not is_peer(entry) and entry != "gptkern:int8"


def environment(entry: str) -> dict[str, str]:
    return PEER_ALLOCATOR if is_peer(entry) else {}


def missing(modules: Iterable[str]) -> list[str]:
    return [module for module in modules if not find_spec(module)]


def load(entry: str, model: str, peer_models: Path | None, threads: int) -> Runtime:
    """Opens an entry and runs it once, which starts its threads and pages in its weights."""
    name, dtype = entry.split(":")
    peer = PEERS.get(name)
    driver = peer.driver if peer else name
    source = peer_models / name if peer and peer.converts else model
    create = getattr(import_module(f"{__name__}.{driver}"), driver.title().replace("_", ""))
    runtime = create(source, dtype, threads)
    runtime.generate([list(range(16))], 2)
    return runtime


def batches(
    rows: TokenRows, tokens: int, most_padding: int = PASS_TOKENS
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Rows of like length, padded at the end to at most `tokens` in all, with their indices.

    A batch also ends before the rows of a length that together need more than `most_padding`.
    """
    order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
    while order:
        width, indices = len(rows[order[0]]), []
        for length, group in groupby(order[: max(1, tokens // width)], lambda i: len(rows[i])):
            alike = list(group)
            if len(alike) * (width - length) > most_padding:
                break
            indices += alike
        order = order[len(indices) :]
        yield indices, np.array([rows[i] + [0] * (width - len(rows[i])) for i in indices])
