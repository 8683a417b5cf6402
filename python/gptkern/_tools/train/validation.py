"""How good the present weights are on data that they did not learn from, and what they write."""

import math
from collections.abc import Callable

import numpy as np

from gptkern._base.batches import by_size
from gptkern._base.examples import IGNORED
from gptkern._inference.generation.prediction import last_logits
from gptkern._inference.loaded import parts
from gptkern._tools.train.datasets import spread
from gptkern._tools.train.job import Job
from gptkern._tools.train.record import Validation
from gptkern.trainer import Trainer

_TOKENS_AT_ONCE = 2048  # a few seconds for GPT-2, after which a signal is heard
_PROMPT_TOKENS, _SAMPLE_TOKENS, _SAMPLE_CHARACTERS = 8, 48, 160


def memory_needed(trainer: Trainer) -> int:
    """Samples and accuracies come from a copy of the model."""
    return trainer.num_bytes + trainer.config.num_bytes()


def validate(trainer: Trainer, job: Job, stopping: Callable[[], bool]) -> Validation | None:
    """None if it was told to stop."""
    classifier = parts(trainer.model())[0] if job.labels else None
    rows = spread(job.valid, job.record.plan.valid_rows)
    nats, n_targets, n_right = 0.0, 0, 0
    for batch in by_size(rows, lambda row: len(row.inputs), _TOKENS_AT_ONCE):
        if stopping():
            return None
        inputs, targets = zip(*batch, strict=True)
        count = sum(row.n_targets for row in batch)
        if classifier:
            logits = last_logits(classifier, inputs).astype(np.float64)
            right = logits[np.arange(count), np.array(targets)]
            nats += float(np.sum(np.logaddexp.reduce(logits, axis=1) - right))
            n_right += int(np.sum(logits.argmax(axis=1) == targets))
        else:
            nats += trainer.loss(inputs, targets) * count
        n_targets += count
    if not math.isfinite(nats):
        raise FloatingPointError(f"the validation loss after step {trainer.steps} is not finite")
    return Validation(trainer.steps, nats / n_targets, n_right / n_targets if classifier else None)


def sample(trainer: Trainer, job: Job) -> str | None:
    """The start of some data, as the model goes on from it. Each has the same seed."""
    if job.labels:
        return None
    first, model = (job.valid or job.train)[0], trainer.model()
    length = _SAMPLE_CHARACTERS if model.config.vocab_size < 1000 else _SAMPLE_TOKENS
    if job.options.kind == "responses":
        prompt, temperature = first.inputs[: np.argmax(first.targets != IGNORED) + 1], 0.0
    else:
        prompt, temperature = first.inputs[:_PROMPT_TOKENS], 0.8
    (new,) = model.generate_ids(
        [prompt],
        length,
        temperature=temperature,
        seed=0,
        stop_at_eos=job.options.kind == "responses",
        keep=-(-model.config.context_length // 2),
    )
    return job.codec.continuation_at_hand([], [*prompt.tolist(), *new])
