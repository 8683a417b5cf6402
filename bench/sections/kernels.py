"""Each kernel at GPT-2's shapes, beside NumPy and PyTorch."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import click
import numpy as np

from bench import kernel_libraries
from bench.report import RATIO, SHARE, Figure, Row
from bench.roof import WEIGHT_BYTES, Step
from bench.session import Session
from bench.timing import fastest_call
from bench.worker import Worker

WIDTH, HIDDEN, HEADS, VOCABULARY, CONTEXT = 768, 3072, 12, 50257, 1024
# A model meets each matrix cold, so a call with few rows cycles through this many bytes of copies.
COLD_BYTES = 192e6
MILLISECONDS = "{:.3f}"


@dataclass(frozen=True)
class Case:
    name: str
    function: str
    shapes: tuple[tuple[int, ...], ...]
    work: Step
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def has_weights(self) -> bool:
        return self.work.matmul_flops > 0


def _product(function: str, rows: int, depth: int, columns: int, **options: str) -> Case:
    name = " + ".join([function, *options.values()]) + f", {rows} x {depth} x {columns}"
    shapes = (rows, depth), (depth, columns), (columns if function == "matmul" else rows,)
    work = Step(weights=depth * columns, matmul_flops=2 * rows * depth * columns)
    return Case(name, function, shapes, work, options)


def _rowwise(function: str, *shapes: tuple[int, ...], outputs: int = 1, **options: str) -> Case:
    rows, columns = shapes[0]
    name = " ".join([function, *(f"({key}={value})" for key, value in options.items())])
    moved = sum(map(math.prod, shapes)) + outputs * rows * columns
    return Case(f"{name}, {rows} x {columns}", function, shapes, Step(weights=moved), options)


def _attention(queries: int, causal: bool) -> Case:
    query, keys = ((1, HEADS, tokens, WIDTH // HEADS) for tokens in (queries, CONTEXT))
    pairs = queries * (CONTEXT + 1) / 2 if causal else queries * CONTEXT
    work = Step(weights=2 * WIDTH * (queries + CONTEXT), attention_flops=4 * WIDTH * pairs)
    name = f"{'causal ' * causal}attention, {HEADS} heads, {queries} x {CONTEXT}"
    return Case(name, "attention", (query, keys, keys), work, {"causal": causal})


CASES = [
    *(
        case
        for rows in (1, 16, 512)
        for case in (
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


def bind(library: Any, case: Case, copies: int = 1) -> list[Callable[[], Any]]:
    """The case's call on seeded inputs, once for each copy of its weights."""
    random = np.random.default_rng(0)
    values = [random.random(shape, np.float32) - 0.5 for shape in case.shapes]
    if case.function == "linear_cross_entropy":
        values[2] = random.integers(VOCABULARY, size=case.shapes[2])
    function, inputs = getattr(library, case.function), [library.array(v) for v in values]
    if not case.has_weights:
        return [lambda: function(*inputs, **case.options)]
    return [
        lambda b=b: function(inputs[0], b, inputs[2], **case.options)
        for b in (library.weights(values[1]) for _ in range(copies))
    ]


def _seconds(library: Any, case: Case, dtype: str) -> float:
    cold = math.ceil(COLD_BYTES / (case.work.weights * WEIGHT_BYTES[dtype]))
    calls = bind(library, case, cold if case.shapes[0][0] <= 16 else 1)
    try:
        return fastest_call(lambda: [call() for call in calls], 0.08) / len(calls)
    except NotImplementedError:
        return math.inf


def kernels(session: Session) -> None:
    cases = [case for case in CASES if session.kernel_filter in case.name]
    if not cases:
        raise click.BadParameter("no kernel has that in its name", param_hint="--kernels")
    threads = session.threads
    libraries = {dtype: (kernel_libraries.Gptkern, threads, dtype) for dtype in session.dtypes}
    peers = {"NumPy": kernel_libraries.Numpy} if session.wants("numpy") else {}
    peers |= {"PyTorch": kernel_libraries.Torch} if session.wants("torch", "torch") else {}
    libraries |= {name: (library, threads) for name, library in peers.items()}

    best: dict[tuple[str, str], float] = {}
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(Worker(threads, *to)) for name, to in libraries.items()
        }
        for _ in range(session.rounds):
            for name, worker in workers.items():
                dtype = "float32" if name in peers else name
                for case in (case for case in cases if case.has_weights or dtype == "float32"):
                    seconds = worker.call(_seconds, case, dtype)
                    best[case.name, name] = min(seconds, best.get((case.name, name), math.inf))
            session.probe.measure(threads)

    limits, rows = session.probe.limits(threads), []
    for case in cases:
        others = {peer: best[case.name, peer] for peer in peers if best[case.name, peer] < math.inf}
        for dtype in (dtype for dtype in session.dtypes if (case.name, dtype) in best):
            seconds = best[case.name, dtype]
            row: Row = {
                "Kernel": case.name,
                "Type": dtype,
                "ms": Figure(1e3 * seconds, MILLISECONDS),
                "Share of roof": Figure(limits.seconds([case.work], dtype) / seconds, SHARE),
            }
            row |= {f"{peer}, ms": Figure(1e3 * s, MILLISECONDS) for peer, s in others.items()}
            if others:
                row["Against the faster"] = Figure(min(others.values()) / seconds, RATIO)
            rows.append(row)
    session.report.table("Kernels (NumPy and PyTorch in float32)", rows)
