"""The full-sized model's logits on the GPU, against the float64 oracle's."""

import sys
from pathlib import Path

import numpy as np

from bench.agreement import agreement
from bench.gpu.setting import DTYPES, emit, find_weights
from gptkern import reference

PROSE = Path(__file__).parents[2] / "tests/engine/prose.txt"


def main(source: str) -> None:
    weights = find_weights(source)
    config = weights.config
    if weights.tokenizer:
        ids = weights.tokenizer.encode(PROSE.read_text(encoding="utf-8"))
    else:
        ids = np.random.default_rng(0).integers(config.vocab_size, size=512)
    ids = ids[: config.context_length]
    exact = reference.GPT2(config, weights.tensors)(ids)
    for dtype in DTYPES:
        found = agreement(exact, weights.on_gpu(dtype)(ids))
        emit(dtype=dtype, tokens=len(ids), kl=found.kl, same_top=found.same_top)


if __name__ == "__main__":
    main(sys.argv[1])
