"""The full-sized model's logits on the GPU, against the float64 oracle's."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.agreement import agreement, log_softmax
from bench.gpu.setting import DTYPES, emit, find_weights
from gptkern import reference

PROSE = Path(__file__).parents[2] / "tests/engine/prose.txt"


def _logprobs(logits: np.ndarray, ids: Sequence[int]) -> np.ndarray:
    """Of each token after the first."""
    return np.array([log_softmax(row)[id_] for row, id_ in zip(logits[:-1], ids[1:], strict=True)])


def main(source: str) -> None:
    weights = find_weights(source)
    config = weights.config
    if weights.tokenizer:
        ids = weights.tokenizer.encode(PROSE.read_text(encoding="utf-8"))
    else:
        ids = np.random.default_rng(0).integers(config.vocab_size, size=512)
    ids = ids[: config.context_length]
    exact = reference.GPT2(config, weights.tensors)(ids)
    exact_logprobs = _logprobs(exact, ids)
    for dtype in DTYPES:
        logits = weights.on_gpu(dtype)(ids)
        found = agreement(exact, logits)
        emit(
            dtype=dtype,
            tokens=len(ids),
            kl=found.kl,
            same_top=found.same_top,
            logit_error=float(np.abs(logits - exact).max()),
            logprob_error=float(np.abs(_logprobs(logits, ids) - exact_logprobs).max()),
        )


if __name__ == "__main__":
    main(sys.argv[1])
