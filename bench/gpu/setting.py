"""What the measuring stages share. Each is a process that prints its results as JSON lines."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

import gptkern
from bench.timing import seconds_of
from gptkern._checkpoints.untrained import untrained

DTYPES = ("bfloat16", "float32")

# On the emulator there is nothing to measure, but tiny sizes let every line of the stages run.
REHEARSAL = any("Emulated" in name for name in gptkern.info()["cuda_devices"])
TORCH_DEVICE = "cpu" if REHEARSAL else "cuda"
SHAPE = gptkern.Config(*((70, 24, 64, 1, 1) if REHEARSAL else ()), qkv_bias=True, tie_weights=True)


@dataclass(frozen=True)
class Weights:
    config: gptkern.Config
    tensors: dict[str, np.ndarray]
    tokenizer: gptkern.Tokenizer | None  # None for random weights

    def on_gpu(self, dtype: str) -> gptkern.GPT2:
        return gptkern.GPT2.from_state_dict(
            self.tensors, config=self.config, dtype=dtype, device="cuda"
        )


def find_weights(source: str) -> Weights:
    """The weights at `source`, or else random ones of the same shape. Says which."""
    try:
        weights = Weights(*gptkern.load_weights(source), gptkern.load_tokenizer(source))
    except gptkern.CheckpointError as error:
        emit(note=f"Weights: random, in GPT-2's shape, because {error}")
        return Weights(SHAPE, dict(untrained(SHAPE, 0, None).tensors), None)
    emit(note=f"Weights: {source}")
    return weights


def emit(**result: object) -> None:
    print(json.dumps(result), flush=True)


def shortest(call: Callable[[], object]) -> float:
    """The best of five runs, each until the GPU has finished."""

    def run() -> None:
        call()
        if not REHEARSAL:
            torch.cuda.synchronize()

    return min(seconds_of(run) for _ in range(1 if REHEARSAL else 5))


def captured(call: Callable[[], object]) -> Callable[[], object]:
    """PyTorch's work in `call`, as a CUDA graph."""
    if REHEARSAL:
        return call
    # Libraries must choose their kernels and workspaces first, away from the default stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def padded(columns: int) -> int:
    """cuBLAS keeps its fastest kernels for aligned rows, which 50,257 columns are not."""
    return -(-columns // 64) * 64
