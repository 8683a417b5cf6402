"""Timing work on the GPU, for the stages that run beside PyTorch."""

from collections.abc import Callable
from functools import partial

import torch

from bench.gpu.setting import REHEARSAL
from bench.timing import fastest_call, take_turns, timed

TORCH_DEVICE = "cpu" if REHEARSAL else "cuda"
RUNS = 1 if REHEARSAL else 5


def _until_finished(call: Callable[[], object]) -> None:
    call()
    if not REHEARSAL:
        torch.cuda.synchronize()


def shortest(call: Callable[[], object]) -> float:
    """The best of five runs, as time_kernels.cpp takes for gptkern's side."""
    return fastest_call(partial(_until_finished, call), 0, least_calls=RUNS)


def median_seconds(**calls: Callable[[], object]) -> dict[str, float]:
    contestants = {name: timed(_until_finished, call) for name, call in calls.items()}
    found = take_turns(contestants, rounds=RUNS, warm_up=not REHEARSAL)
    return {name: found.median(name) for name in calls}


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
