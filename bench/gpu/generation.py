"""Generation at full size, through the graph and its early starts, against the float64 oracle.

Greedy tokens of a wrong model are often the right ones. So most cases sample: each token then has
to be the largest of all logits plus noise, and the same noise can be added to the oracle's logits.
"""

import functools
import os
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from unittest import mock

import numpy as np

from bench.gpu import tables
from bench.gpu.setting import DTYPES, REHEARSAL, Weights, emit_and_judge, find_weights
from gptkern import GPT2, reference


class Decoding(NamedTuple):
    name: str
    rows: int
    known: int  # tokens in the longest prompt
    new: int
    temperature: float = 1.0
    repetition_penalty: float = 1.0


# Each number of rows has matmul kernels of its own. A penalty takes the steps out of the graph.
CASES = (
    Decoding("greedy", 1, 120, 24, temperature=0),
    Decoding("one row", 1, 250, 80),
    Decoding("3 rows", 3, 56, 24),
    Decoding("16 rows", 16, 8, 20),
    Decoding("40 rows", 40, 5, 4),
    Decoding("70 rows", 70, 5, 4),
    Decoding("penalty", 2, 16, 24, repetition_penalty=1.3),
)
if REHEARSAL:
    CASES = (
        Decoding("greedy", 1, 3, 3, temperature=0),
        Decoding("3 rows", 3, 5, 3),
        Decoding("penalty", 1, 2, 3, 1, 1.3),
    )


def _scramble(x: np.ndarray) -> np.ndarray:
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
    x = (x ^ x >> 27) * 0x94D049BB133111EB
    return x ^ x >> 31


def _mix(key: np.ndarray, count: int | np.ndarray) -> np.ndarray:
    return _scramble(key + (np.array(count, np.uint64, ndmin=1) + 1) * 0x9E3779B97F4A7C15)


def head_starts(prompt: Sequence[int], seed: int, step: int, count: int) -> np.ndarray:
    """The Gumbel noise that csrc/core/sampling.h adds to each logit; the largest sum wins."""
    key = _mix(functools.reduce(_mix, prompt, _scramble(np.array([seed], np.uint64))), step)
    uniforms = (_mix(key, np.arange(count)) >> 11 | 1) / 2**53
    return -np.log(-np.log1p(-uniforms))


def shortfalls(
    case: Decoding, logits: np.ndarray, prompt: list[int], new: list[int], seed: int
) -> Iterator[float]:
    """How far each new token is behind the one that the oracle would pick after the same tokens."""
    for step, token in enumerate(new):
        scores, seen = logits[len(prompt) - 1 + step].copy(), prompt + new[:step]
        scores[seen] *= case.repetition_penalty ** -np.sign(scores[seen])
        if case.temperature:
            scores = scores / case.temperature + head_starts(prompt, seed, step, len(scores))
        yield scores.max() - scores[token]


def generate(model: GPT2, case: Decoding, prompts: list[list[int]]) -> list[list[int]]:
    return model.generate_ids(
        prompts,
        case.new,
        stop_at_eos=False,
        temperature=case.temperature,
        seed=list(range(case.rows)),
        repetition_penalty=case.repetition_penalty,
    )


def results(weights: Weights) -> Iterator[dict[str, object]]:
    oracle, ids = reference.GPT2(weights.config, weights.tensors), weights.sample_ids()
    for dtype in DTYPES:
        # A model keeps its graphs, so it takes a second one to go without early starts.
        model, waiting_model = weights.on_gpu(dtype), weights.on_gpu(dtype)
        for case in CASES:
            prompts = [ids[row : row + case.known - row % 3] for row in range(case.rows)]
            rows = generate(model, case, prompts)
            with mock.patch.dict(os.environ, GPTKERN_CUDA_EARLY_STARTS="0"):
                changed = np.not_equal(generate(waiting_model, case, prompts), rows)
            whole = [prompt + new for prompt, new in zip(prompts, rows, strict=True)]
            logits = oracle([row + [0] * (case.known + case.new - len(row)) for row in whole])
            behind = [
                shortfall
                for seed in range(case.rows)
                for shortfall in shortfalls(case, logits[seed], prompts[seed], rows[seed], seed)
            ]
            yield {
                "case": case.name,
                "dtype": dtype,
                "tokens": len(behind),
                "same": float(np.mean(np.equal(behind, 0))),
                "shortfall": float(np.max(behind)),
                "changed": int(changed.sum()),
            }


def main(source: str) -> None:
    emit_and_judge(results(find_weights(source)), tables.generation)


if __name__ == "__main__":
    main(sys.argv[1])
