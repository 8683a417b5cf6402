"""llm.c's and nanoGPT's published training runs, on Tiny Shakespeare."""

import math
from collections.abc import Iterator

import numpy as np

from bench import targets
from bench.tables import Figure, Row
from gptkern import AdamW, Config, Trainer, windows

LLMC_LOSSES = (
    *(5.270007, 4.059707, 3.375123, 2.800783, 2.315382),
    *(1.849029, 1.394656, 0.999147, 0.624080, 0.376511),
)
NANOGPT_LOSS = 1.88  # its own estimate, from 20 batches
STEPS, WARM_UP = 2000, 100


def llmc_rows(text: str, threads: int) -> Iterator[Row]:
    """GPT-2 124M on one batch of 4 x 64, ten times."""
    optimizer = AdamW(1e-4, weight_decay=0.01, decay_vectors=True)
    for dtype, tolerance in targets.LLMC_DISTANCE.items():
        trainer = Trainer(optimizer=optimizer, dtype=dtype, threads=threads)
        tokenizer, ids = trainer.tokenizer, []
        for speech in text.split("\n\n")[:257]:
            ids += [tokenizer.eot_id, *tokenizer.encode(speech + "\n\n")]
        batch = windows(ids[:257], 64, stride=64)
        for step, published in enumerate(LLMC_LOSSES, 1):
            loss = trainer.step(*batch).loss
            yield {
                "Run": f"llm.c, {dtype}, step {step}",
                "Loss": f"{loss:.6f}",
                "Published": f"{published:.6f}",
                "Distance": Figure(abs(loss - published), "{:.4f}", at_most=tolerance),
            }
        del trainer  # before the next takes as much memory


def nanogpt_rate(step: int) -> float:
    """Steps count from 0."""
    if step < WARM_UP:
        return 1e-3 * (step + 1) / (WARM_UP + 1)
    return 1e-4 + 9e-4 * (1 + math.cos(math.pi * (step - WARM_UP) / (STEPS - WARM_UP))) / 2


def nanogpt_rows(text: str, threads: int) -> Iterator[Row]:
    """The run on a CPU in its README: a new model of characters."""
    characters, ids = np.unique(list(text), return_inverse=True)
    training, held_out = np.split(ids, [int(0.9 * len(ids))])
    config = Config(len(characters), 64, 128, 4, 4, tie_weights=True, bias=False, activation="gelu")
    optimizer = AdamW(betas=(0.9, 0.99), weight_decay=0.1, clip=1.0)
    trainer, random = (
        Trainer(config, optimizer=optimizer, threads=threads),
        np.random.default_rng(0),
    )
    inputs, following = windows(training, 64)
    for step in range(STEPS):
        chosen = random.integers(len(inputs), size=12)
        trainer.step(inputs[chosen], following[chosen], lr=nanogpt_rate(step))
    cuts = range(64, len(held_out) - 1, 64)
    loss = trainer.loss(np.split(held_out[:-1], cuts), np.split(held_out[1:], cuts))
    yield {
        "Run": f"nanoGPT, all {len(held_out) - 1:,} held-out targets",
        "Loss": Figure(loss, "{:.4f}", at_most=targets.NANOGPT_LOSS),
        "Published": str(NANOGPT_LOSS),
    }


RUNS = {"llm.c": llmc_rows, "nanoGPT": nanogpt_rows}
