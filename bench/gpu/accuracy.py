"""The full-sized model's logits on the GPU, against the float64 oracle's."""

import sys
from collections.abc import Iterator, Sequence

import numpy as np

from bench.agreement import agreement, log_softmax
from bench.gpu import tables
from bench.gpu.setting import DTYPES, REHEARSAL, Weights, emit_and_judge, find_weights
from gptkern import GPT2, reference

STEPS = 3 if REHEARSAL else 128  # of a session, at the end of the text


def _logprobs(logits: np.ndarray, ids: Sequence[int]) -> np.ndarray:
    """Of each token after the first."""
    return np.array([log_softmax(row)[id_] for row, id_ in zip(logits[:-1], ids[1:], strict=True)])


def _stepped(model: GPT2, ids: list[int]) -> np.ndarray:
    """The logits after each of the last ids, from the kernels that decode."""
    session = model.session(ids[:-STEPS])
    return np.concatenate([model.feed([session], [[id_]]) for id_ in ids[-STEPS:]])


def results(weights: Weights) -> Iterator[dict[str, object]]:
    ids = weights.sample_ids()
    all_exact = reference.GPT2(weights.config, weights.tensors)(ids)
    for dtype in DTYPES:
        model = weights.on_gpu(dtype)
        hooked = model.with_hooks({"blocks.0.z": lambda x, _: x, "final_norm": lambda x, _: x})
        paths = {"whole": model(ids), "session": _stepped(model, ids), "hooked": hooked(ids)}
        for path, logits in paths.items():
            exact, last = all_exact[-len(logits) :], ids[-len(logits) :]
            found = agreement(exact, logits)
            yield {
                "path": path,
                "dtype": dtype,
                "tokens": len(logits),
                "kl": found.kl,
                "same_top": found.same_top,
                "logit_error": float(np.abs(logits - exact).max()),
                "logprob_error": float(
                    np.abs(_logprobs(logits, last) - _logprobs(exact, last)).max()
                ),
            }


def main(source: str) -> None:
    emit_and_judge(results(find_weights(source)), tables.accuracy)


if __name__ == "__main__":
    main(sys.argv[1])
