"""Timing work on the GPU, for the stages that run beside PyTorch."""

from collections.abc import Callable

import torch

from bench.gpu.setting import REHEARSAL
from bench.timing import seconds_of

TORCH_DEVICE = "cpu" if REHEARSAL else "cuda"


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
