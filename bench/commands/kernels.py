"""Each kernel at GPT-2's shapes, beside NumPy and PyTorch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import click
import numpy as np

from bench import options
from bench.commands import kernel_libraries
from bench.harness import Harness, subcommand
from bench.roof import WEIGHT_BYTES, Pass
from bench.tables import RATIO, SHARE, Figure, Row
from bench.timing import Contestant, fastest_call
from bench.worker import Worker

WIDTH, HIDDEN, HEADS, VOCABULARY, CONTEXT = 768, 3072, 12, 50257, 1024
# A model meets each matrix cold, so a call with few rows cycles through this many bytes of copies.
COLD_BYTES = 192e6
MILLISECONDS = "{:.3f}"
PEER_LIBRARIES = {"numpy": kernel_libraries.NumpyKernels, "torch": kernel_libraries.TorchKernels}


@dataclass(frozen=True)
class Kernel:
    name: str
    function: str
    shapes: tuple[tuple[int, ...], ...]
    work: Pass
    keywords: dict[str, Any] = field(default_factory=dict)

    @property
    def has_weights(self) -> bool:
        return self.work.matmul_flops > 0


def _product(function: str, rows: int, depth: int, columns: int, **keywords: str) -> Kernel:
    name = " + ".join([function, *keywords.values()]) + f", {rows} x {depth} x {columns}"
    shapes = (rows, depth), (depth, columns), (columns if function == "matmul" else rows,)
    work = Pass(weights=depth * columns, matmul_flops=2 * rows * depth * columns)
    return Kernel(name, function, shapes, work, keywords)


def _rowwise(function: str, *shapes: tuple[int, ...], outputs: int = 1, **keywords: str) -> Kernel:
    rows, columns = shapes[0]
    name = " ".join([function, *(f"({key}={value})" for key, value in keywords.items())])
    moved = sum(map(math.prod, shapes)) + outputs * rows * columns
    return Kernel(f"{name}, {rows} x {columns}", function, shapes, Pass(weights=moved), keywords)


def _attention(queries: int, causal: bool) -> Kernel:
    query, keys = ((1, HEADS, tokens, WIDTH // HEADS) for tokens in (queries, CONTEXT))
    pairs = queries * (CONTEXT + 1) / 2 if causal else queries * CONTEXT
    work = Pass(weights=2 * WIDTH * (queries + CONTEXT), attention_flops=4 * WIDTH * pairs)
    name = f"{'causal ' * causal}attention, {HEADS} heads, {queries} x {CONTEXT}"
    return Kernel(name, "attention", (query, keys, keys), work, {"causal": causal})


KERNELS = [
    *(
        kernel
        for rows in (1, 16, 512)
        for kernel in (
            _product("matmul", rows, WIDTH, 3 * WIDTH),
            _product("matmul", rows, WIDTH, HIDDEN, activation="gelu_tanh"),
            _product("matmul", rows, HIDDEN, WIDTH),
        )
    ),
    _product("matmul", 1, WIDTH, VOCABULARY),
    _product("linear_cross_entropy", 256, WIDTH, VOCABULARY),
    _rowwise("layer_norm", (CONTEXT, WIDTH), (WIDTH,), (WIDTH,)),
    _rowwise("add_layer_norm", (CONTEXT, WIDTH), (CONTEXT, WIDTH), (WIDTH,), (WIDTH,), outputs=2),
    _rowwise("gelu", (CONTEXT, HIDDEN), approximate="tanh"),
    _rowwise("gelu", (CONTEXT, HIDDEN), approximate="none"),
    _rowwise("softmax", (64, VOCABULARY)),
    _attention(CONTEXT, causal=True),
    _attention(CONTEXT, causal=False),
    _attention(1, causal=False),
]


def bind(library: Any, kernel: Kernel, copies: int = 1) -> list[Callable[[], Any]]:
    """The kernel's call on seeded inputs, once for each copy of its weights."""
    random = np.random.default_rng(0)
    values = [random.random(shape, np.float32) - 0.5 for shape in kernel.shapes]
    if kernel.function == "linear_cross_entropy":
        values[2] = random.integers(VOCABULARY, size=kernel.shapes[2])
    function, inputs = getattr(library, kernel.function), [library.array(v) for v in values]
    if not kernel.has_weights:
        return [lambda: function(*inputs, **kernel.keywords)]
    return [
        lambda b=b: function(inputs[0], b, inputs[2], **kernel.keywords)
        for b in (library.weights(values[1]) for _ in range(copies))
    ]


def _seconds(library: Any, kernel: Kernel, dtype: str) -> float | None:
    cold = math.ceil(COLD_BYTES / (kernel.work.weights * WEIGHT_BYTES[dtype]))
    calls = bind(library, kernel, cold if kernel.shapes[0][0] <= 16 else 1)
    try:
        return fastest_call(lambda: [call() for call in calls], 0.08) / len(calls)
    except NotImplementedError:
        return None


def _contestant(worker: Worker, kernel: Kernel, dtype: str) -> Contestant:
    return lambda _: worker.call(_seconds, kernel, dtype)


@subcommand(
    click.option("--only", default="", metavar="TEXT", help="The kernels whose name has this."),
    options.some_of("--peers", list(PEER_LIBRARIES), "Peers", or_none=True),
    options.dtypes,
    options.rounds(),
)
def kernels(harness: Harness, only: str) -> None:
    """Each kernel at GPT-2's shapes, beside NumPy and PyTorch."""
    chosen, threads = [kernel for kernel in KERNELS if only in kernel.name], harness.threads
    if not chosen:
        raise click.BadParameter("no kernel has that in its name", param_hint="--only")
    peers = list(filter(harness.wants, PEER_LIBRARIES))
    libraries = {
        dtype: (kernel_libraries.GptkernKernels, threads, dtype) for dtype in harness.dtypes
    }
    libraries |= {peer: (PEER_LIBRARIES[peer], threads) for peer in peers}
    workers = {
        name: harness.cleanup.enter_context(Worker(threads, *to)) for name, to in libraries.items()
    }
    types = {name: "float32" if name in peers else name for name in workers}
    heats = [
        {
            (kernel.name, name): _contestant(worker, kernel, types[name])
            for name, worker in workers.items()
            if kernel.has_weights or types[name] == "float32"
        }
        for kernel in chosen
    ]
    found = harness.take_turns(*heats, probe=[threads], warm_up=False)

    limits, rows = harness.probe.limits(threads), []
    for kernel in chosen:
        ran = {
            n: found.median((kernel.name, n)) for n in workers if (kernel.name, n) in found.rounds
        }
        others = {peer: ran[peer] for peer in peers if peer in ran}
        for dtype in (dtype for dtype in harness.dtypes if dtype in ran):
            row: Row = {
                "Kernel": kernel.name,
                "Type": dtype,
                "ms": Figure(1e3 * ran[dtype], MILLISECONDS),
                "Share of roof": Figure(limits.seconds([kernel.work], dtype) / ran[dtype], SHARE),
            }
            row |= {f"{peer}, ms": Figure(1e3 * s, MILLISECONDS) for peer, s in others.items()}
            if faster := min(others, key=others.get, default=None):
                lead = found.ratio((kernel.name, faster), (kernel.name, dtype))
                row["Against the faster"] = Figure(lead, RATIO)
            rows.append(row)
    harness.report.table("Kernels (NumPy and PyTorch in float32)", rows)
