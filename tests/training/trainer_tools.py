"""What the tests of `Trainer` share."""

import numpy as np

from gptkern import LoRA

KINDS = {
    "full": {},
    "frozen": {"trainable": ["h.1.*", "ln_f.*"]},
    "adapters": {"lora": LoRA(3, 5)},
    "classes": {"labels": ["no", "yes", "naïve"]},
    "adapters and classes": {"lora": LoRA(2, 4, ["mlp.c_proj"]), "labels": ["no", "yes"]},
    "adapters and weights": {"lora": LoRA(2), "trainable": ["*lora*", "wte.*", "h.0.mlp.c_fc.*"]},
}


def batch(trainer, seed=None, lengths=(7, 1, 12)):
    """By default, another for each step."""
    config, random = trainer.config, np.random.default_rng(trainer.steps if seed is None else seed)
    rows = [random.integers(config.vocab_size, size=length + 1) for length in lengths]
    classes = config.n_classes and random.integers(config.n_classes, size=len(rows))
    return [row[:-1] for row in rows], classes if config.n_classes else [row[1:] for row in rows]


def train(trainer, until, **options):
    while trainer.steps < until:
        trainer.step(*batch(trainer, **options))
    return trainer


def bits(trainer):
    """All that a step changes."""
    run = trainer._state
    groups = (run.weights, run.first_moments, run.second_moments)
    return trainer.steps, [{name: each[name].tobytes() for name in each} for each in groups]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
