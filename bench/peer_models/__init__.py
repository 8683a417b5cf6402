"""Writes a GPT-2 in each peer's own format: a module for each, with `write(source, folder)`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gptkern import Config

# A peer's folder gets this file last, naming the model that it holds.
SOURCE_FILE = "source.txt"


def holds(folder: Path, model: str) -> bool:
    record = folder / SOURCE_FILE
    return record.exists() and record.read_text(encoding="utf-8") == model


@dataclass(frozen=True)
class Source:
    folder: Path  # in Hugging Face's layout
    config: Config
    weights: dict[str, np.ndarray]

    def linear(self, name: str) -> tuple[np.ndarray, np.ndarray | None]:
        """A layer's matrix as (out, in), and its bias."""
        if name == "lm_head":
            return self.weights.get("lm_head.weight", self.weights["wte.weight"]), None
        return np.ascontiguousarray(self.weights[f"{name}.weight"].T), self.weights[f"{name}.bias"]


def round_to_int8(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric, with one scale along the last axis."""
    scales = np.maximum(np.abs(values).max(-1, keepdims=True), np.float32(1e-30)) / 127
    return np.rint(values / scales).astype(np.int8), scales
