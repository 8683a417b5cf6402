"""How good the present weights are on data that they did not learn from, and what they write."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gptkern import Trainer
from gptkern._base.batches import by_size
from gptkern._base.examples import IGNORED
from gptkern._tools.train.datasets import spread
from gptkern._tools.train.preparation import Run
from gptkern._tools.train.record import Validation

_TOKENS_AT_ONCE = 2048  # a few seconds for GPT-2, after which a signal is heard
_PROMPT_TOKENS, _SAMPLE_TOKENS, _SAMPLE_CHARACTERS = 8, 48, 160
_SAMPLE_TYPE = "bfloat16"  # half of float32's memory, and so of its time
_CLEAR_RISE = 0.03  # in nats


def memory_needed(trainer: Trainer, shows_samples: bool) -> int:
    """A sample comes from a copy of the model."""
    has_copy = shows_samples and not trainer.config.n_classes
    return trainer.num_bytes + has_copy * trainer.config.num_bytes(_SAMPLE_TYPE)


def validate(trainer: Trainer, run: Run, stopping: Callable[[], bool]) -> Validation | None:
    """None if it was told to stop."""
    rows = spread(run.data.valid, run.record.plan.valid_rows)
    nats, n_targets, n_right = 0.0, 0, 0
    for batch in by_size(rows, lambda row: len(row.inputs), _TOKENS_AT_ONCE):
        if stopping():
            return None
        found = trainer.evaluate(*zip(*batch, strict=True))
        if not math.isfinite(found.loss):
            raise FloatingPointError(
                f"the validation loss after step {trainer.steps} is not finite"
            )
        nats += found.loss * found.n_targets
        n_right += round((found.accuracy or 0) * found.n_targets)
        n_targets += found.n_targets
    accuracy = n_right / n_targets if run.record.labels else None
    return Validation(trainer.steps, nats / n_targets, accuracy)


def has_turned(losses: Sequence[float]) -> bool:
    """Whether they have risen twice running, to well above the lowest. One rise may be chance."""
    if len(losses) < 3:
        return False
    return losses[-3] < losses[-2] < losses[-1] and losses[-1] > min(losses) + _CLEAR_RISE


def sample(trainer: Trainer, run: Run) -> str | None:
    """The start of some data, as the model goes on from it. Each has the same seed."""
    if (task := run.task) == "classes":
        return None
    first, model = (run.data.valid or run.data.train)[0], trainer.model(dtype=_SAMPLE_TYPE)
    by_characters = model.config.vocab_size < 1000 and not run.options["vocab_size"]
    length = _SAMPLE_CHARACTERS if by_characters else _SAMPLE_TOKENS
    if task == "responses":
        prompt, temperature = first.inputs[: np.argmax(first.targets != IGNORED) + 1], 0.0
    else:
        prompt, temperature = first.inputs[:_PROMPT_TOKENS], 0.8
    (new,) = model.generate_ids(
        [prompt],
        length,
        temperature=temperature,
        seed=0,
        stop_at_eos=task == "responses",
        keep=-(-model.config.context_length // 2),
    )
    return run.encoder.decode([*prompt.tolist(), *new])
