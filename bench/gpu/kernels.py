"""Kernels beside PyTorch's (cuBLAS for products), as the time of many calls in a row."""

import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from torch.nn import functional

import gptkern
from bench.gpu.setting import DTYPES, REHEARSAL, SHAPE, emit
from bench.gpu.tables import CUBLAS_ROWS
from bench.gpu.torch_timing import TORCH_DEVICE, captured, padded, shortest

MANY_ROWS = 3 * SHAPE.context_length if REHEARSAL else CUBLAS_ROWS
FEWER_ROWS = (1, 16) if REHEARSAL else (1, 16, 128, 512)
COLD_BYTES = 0 if REHEARSAL else 160 << 20  # of weights: more than any card's L2 cache


class Launch(NamedTuple):
    kernel: str
    dtype: str
    rows: int
    depth: int  # of a product; for attention, the length of each sequence
    columns: int
    calls: int = 2 if REHEARSAL else 20
    copies: int = 1  # of the weights, which calls cycle through


def cases(dtype: str) -> Iterator[Launch]:
    width, hidden, vocabulary = SHAPE.emb_dim, SHAPE.feed_forward_dim, SHAPE.vocab_size
    shapes = [(width, 3 * width), (width, width), (width, hidden), (hidden, width)]
    for depth, columns in shapes:
        yield Launch("matmul", dtype, MANY_ROWS, depth, columns)
    for rows, (depth, columns) in product(FEWER_ROWS, [*shapes, (width, vocabulary)]):
        copies = 1 + COLD_BYTES // (depth * columns * getattr(torch, dtype).itemsize)
        yield Launch("matmul", dtype, rows, depth, columns, 4 * copies, copies)
    yield Launch("layer_norm", dtype, MANY_ROWS, 0, width)
    yield Launch("attention", dtype, MANY_ROWS, SHAPE.context_length, width)
    yield Launch("scoring", dtype, MANY_ROWS, width, vocabulary, calls=2)


def torch_call(case: Launch) -> Callable[[int], object]:
    random = partial(torch.randn, dtype=getattr(torch, case.dtype), device=TORCH_DEVICE)
    rows, depth, columns = case.rows, case.depth, padded(case.columns)
    bias = random(columns)
    if case.kernel == "layer_norm":
        x, scale = random(rows, columns), random(columns)
        return lambda _: functional.layer_norm(x, (columns,), scale, bias)
    if case.kernel == "attention":
        q, k, v = random(3, rows // depth, depth, columns // 64, 64).transpose(2, 3)
        return lambda _: functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    x, weights = random(rows, depth), 0.02 * random(case.copies, columns, depth)
    if case.kernel == "matmul":
        return lambda copy: functional.linear(x, weights[copy], bias)
    targets = torch.randint(case.columns, (rows,), device=TORCH_DEVICE)
    return lambda _: functional.cross_entropy(x @ weights[0].T, targets, reduction="none")


def torch_seconds(case: Launch) -> float:
    call = torch_call(case)

    def calls() -> None:
        for index in range(case.calls):
            call(index % case.copies)

    return shortest(captured(calls)) / case.calls


@torch.inference_mode()
def main() -> None:
    program = Path(gptkern.__file__).with_name("time_kernels")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([program], text=True, **pipes) as timer:
        for dtype in DTYPES:
            for case in cases(dtype):
                print(*case, file=timer.stdin, flush=True)
                seconds = float(timer.stdout.readline())
                emit(**case._asdict(), gptkern=seconds, torch=torch_seconds(case))


if __name__ == "__main__":
    main()
