"""ONNX Runtime on a graph of its fused operators, with the cache updated in place."""

from pathlib import Path

import numpy as np
import onnxruntime

from bench.runtimes.stepping import Stepping


def _session(path: Path, threads: int, spin_between_runs: bool) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.add_session_config_entry("session.force_spinning_stop", f"{not spin_between_runs:d}")
    return onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])


class Onnxruntime(Stepping):
    def __init__(self, folder: Path, dtype: str, threads: int) -> None:
        super().__init__(threads)
        onnxruntime.disable_telemetry_events()
        # Threads that spin between runs start the next step of decoding sooner. In scoring they
        # would take the cores from the log-softmax that follows.
        path = folder / f"{dtype}.onnx"
        self._decoder = _session(path, threads, spin_between_runs=True)
        self._scorer = _session(path, threads, spin_between_runs=False)
        self._pasts = [past for past in self._decoder.get_inputs() if past.name.startswith("past")]
        self._vocabulary = self._decoder.get_outputs()[0].shape[-1]
        self._memory: dict[str, np.ndarray] = {}

    def _buffer(self, name: str, *shape: int) -> onnxruntime.OrtValue:
        """Reuses memory, so that no job pays for fresh pages."""
        size = np.prod(shape)
        if len(self._memory.get(name, ())) < size:
            self._memory[name] = np.zeros(size, np.float32)
        return onnxruntime.OrtValue.ortvalue_from_numpy(self._memory[name][:size].reshape(shape))

    def reset(self, rows: int, positions: int, scoring: bool) -> None:
        self._session = self._scorer if scoring else self._decoder
        self._binding = self._session.io_binding()
        for past in self._pasts:
            cache = self._buffer(past.name, rows, past.shape[1], positions, past.shape[3])
            self._binding.bind_ortvalue_input(past.name, cache)
            self._binding.bind_ortvalue_output(past.name.replace("past", "present"), cache)

    def forward(self, ids: np.ndarray, past: int, every_row: bool) -> np.ndarray:
        rows, tokens = ids.shape
        inputs = {
            "ids": np.ascontiguousarray(ids, np.int64),
            "positions": np.arange(past, past + tokens),
            "wanted": np.arange(0 if every_row else tokens - 1, tokens),
            "last_positions": np.full(rows, past + tokens - 1, np.int32),
            "length": np.array(past + tokens, np.int32),
        }
        for name, values in inputs.items():
            self._binding.bind_cpu_input(name, values)
        shape = rows, len(inputs["wanted"]), self._vocabulary
        self._binding.bind_ortvalue_output("logits", self._buffer("logits", *shape))
        self._session.run_with_iobinding(self._binding)
        return self._memory["logits"][: np.prod(shape)].reshape(shape)
