"""OpenVINO on a stateful graph, whose attention and cache its CPU plug-in fuses."""

from pathlib import Path

import numpy as np
import openvino

from bench.runtimes.stepping import Stepping

# For each type: the stored weights, the arithmetic and the cache. int8 weights are multiplied with
# activations that are quantised on the fly.
SETTINGS = {
    "float32": ("float32", "f32", "f32"),
    "float16": ("float16", "f32", "f32"),
    "bfloat16": ("float32", "bf16", "bf16"),
    "int8-body": ("int8-body", "f32", "f16"),
    "int8": ("int8", "f32", "f16"),
}


class Openvino(Stepping):
    def __init__(self, folder: Path, dtype: str, threads: int) -> None:
        super().__init__(threads)
        weights, arithmetic, cache = SETTINGS[dtype]
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": arithmetic,
            "KV_CACHE_PRECISION": cache,
        }
        model = openvino.Core().compile_model(folder / f"{weights}.xml", "CPU", settings)
        self._request = model.create_infer_request()

    def reset(self, rows: int, positions: int, scoring: bool) -> None:
        self._request.reset_state()

    def forward(self, ids: np.ndarray, past: int, every_row: bool) -> np.ndarray:
        rows, tokens = ids.shape
        inputs = {
            "ids": ids,
            "positions": np.arange(past, past + tokens),
            "wanted": np.arange(0 if every_row else tokens - 1, tokens),
            "beam_idx": np.arange(rows, dtype=np.int32),
        }
        return self._request.infer(inputs, share_outputs=True)[0]
