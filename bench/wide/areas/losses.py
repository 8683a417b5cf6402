"""Losses of one's own, beside a plain training step on the same rows."""

from weakref import WeakValueDictionary

import numpy as np

from bench.wide import MEGABYTES, Call, Case, rows
from gptkern import AdamW, LoRA, Trainer, ops

PLAIN, BETA = "a plain step", 0.1
_trainers = WeakValueDictionary[tuple[str, bool], Trainer]()


def _trainer(case: Case, adapters: bool = False) -> Trainer:
    """Both sides share one, so that where its memory lies favours neither."""
    if (trainer := _trainers.get(key := (case.source, adapters))) is None:
        options = {"optimizer": AdamW(1e-7), "lora": LoRA() if adapters else None}
        trainer = _trainers[key] = Trainer(case.source, threads=case.threads, **options)
    return trainer


def _examples(case: Case, count: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    ids = np.resize(case.ids(count * (length + 1)), (count, length + 1))
    return ids[:, :-1], ids[:, 1:]


@rows("a step with loss_weights, on {} x {} tokens", (4, 64), against=PLAIN, lead=1 / 1.03)
def weighted_step(case: Case, size: tuple[int, int]) -> Call:
    trainer, examples = _trainer(case), _examples(case, *size)
    weights = case.floats(*size) if case.ours else None
    return lambda: trainer.step(*examples, loss_weights=weights)


@rows("a DPO step of {}, on 4 x 64 tokens", "adapters", "all weights", against=PLAIN, lead=1 / 1.45)
def dpo_step(case: Case, trained: str) -> Call:
    """As in examples/preferences.py, the starting model's log-probabilities are known."""
    trainer, examples = _trainer(case, trained == "adapters"), _examples(case, 4, 64)
    if not case.ours:
        return lambda: trainer.step(*examples)
    start = np.sum(trainer.logprobs(*examples), axis=1)

    def step() -> None:
        gains = np.sum(trainer.logprobs(*examples), axis=1) - start
        weights = BETA / (1 + np.exp(BETA * (gains[0::2] - gains[1::2])))
        trainer.step(*examples, loss_weights=np.outer(weights, [1, -1]).ravel())

    return step


@rows(
    "a step with a function's loss, on 2 x 1,024 tokens: memory beyond a plain step's",
    against=500,
    measure=MEGABYTES,
)
def function_memory(case: Case, _: None) -> Call:
    trainer, (inputs, targets) = _trainer(case), _examples(case, 2, 1024)
    trainer.step(inputs[:1], targets[:1])  # a step keeps its memory, and one batch takes it all

    def cross_entropy(logits: np.ndarray, row: int) -> tuple[float, np.ndarray]:
        chances, right = ops.softmax(logits), (np.arange(len(logits)), targets[row])
        loss = -np.log(chances[right]).sum()
        chances[right] -= 1
        return loss, chances

    return lambda: trainer.step(inputs, loss=cross_entropy)
