"""Whole jobs beside PyTorch, eager and graph-captured, with a check that both do the same work."""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from bench.gpu.setting import DTYPES, REHEARSAL, emit, find_weights
from bench.gpu.torch_model import Decoder, Scorer, TorchGPT2
from bench.gpu.torch_timing import captured, median_seconds
from gptkern import GPT2

# TokenRows, tokens in each prompt, and new tokens.
GENERATIONS = {"decode": (1, 16, 128), "batch": (16, 16, 128), "prompt": (1, 512, 1)}
SCORED_ROWS = 32
if REHEARSAL:
    GENERATIONS = {"decode": (1, 3, 4), "batch": (2, 3, 4), "prompt": (1, 9, 1)}
    SCORED_ROWS = 2


def random_rows(model: GPT2, rows: int, length: int) -> list[list[int]]:
    return np.random.default_rng(0).integers(model.config.vocab_size, size=(rows, length)).tolist()


def generation(ours: GPT2, theirs: TorchGPT2, rows: int, known: int, new: int) -> dict[str, object]:
    prompts = random_rows(ours, rows, known)
    generate = partial(ours.generate_ids, prompts, new, stop_at_eos=False)
    decoder = Decoder(theirs, prompts, new)

    def decode(read_prompts: Callable[[], object], step: Callable[[], object]) -> None:
        read_prompts()
        for _ in range(new - 1):
            step()
        decoder.ids.cpu()

    eager = partial(decode, decoder.read_prompts, decoder.step)
    decoder.read_prompts()  # leaves room for the step that a capture runs
    step = captured(decoder.step) if new > 1 else decoder.step
    graph = partial(decode, captured(decoder.read_prompts), step)
    graph()
    same = np.mean(decoder.ids[:, known:].cpu().numpy() == generate())
    return {
        "tokens": rows * (new if new > 1 else known),
        "check": f"{same:.0%} of tokens agree",
        **median_seconds(gptkern=generate, eager=eager, graph=graph),
    }


def scoring(ours: GPT2, theirs: TorchGPT2) -> dict[str, object]:
    rows = random_rows(ours, SCORED_ROWS, min(ours.config.context_length, 1024) + 1)
    score, scorer = partial(ours.score_ids, np.array(rows)), Scorer(theirs, rows)
    seconds = median_seconds(gptkern=score, eager=scorer.run, graph=captured(scorer.run))
    loss = np.mean([row.loss for row in score()])
    return {
        "tokens": scorer.losses.numel(),
        **seconds,
        "check": f"loss {loss:.3f} against {scorer.losses.mean():.3f}",
    }


@torch.inference_mode()
def main(source: str) -> None:
    weights = find_weights(source)
    for dtype in DTYPES:
        ours, theirs = weights.on_gpu(dtype), TorchGPT2(weights, dtype)
        for job, sizes in GENERATIONS.items():
            emit(job=job, dtype=dtype, **generation(ours, theirs, *sizes))
        emit(job="score", dtype=dtype, **scoring(ours, theirs))


if __name__ == "__main__":
    main(sys.argv[1])
