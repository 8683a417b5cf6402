"""A model in training: its arrays, and the engine that changes them in place."""

from __future__ import annotations

import hashlib
import math
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gptkern import _engine
from gptkern._base import checks
from gptkern._base.arrays import Floats
from gptkern._base.examples import IGNORED, Rows, checked_examples
from gptkern._base.turns import Turns
from gptkern._checkpoints.checkpoint import Tensor
from gptkern._inference.network import architecture
from gptkern._inference.rows import end_to_end
from gptkern._training import memory
from gptkern._training.setup import Setup


@dataclass(frozen=True)
class Step:
    """What a step found, before it changed the weights.

    Attributes:
        loss: The mean cross-entropy of the targets, in nats.
        grad_norm: The length of all the gradients together, before clipping.
        n_targets: How many targets the mean is over.
    """

    loss: float
    grad_norm: float
    n_targets: int


@dataclass(frozen=True)
class Evaluation:
    """How well the present weights predict some targets, without dropout.

    Attributes:
        loss: Their mean cross-entropy, in nats.
        accuracy: The share that a classifier finds likeliest. None without a class head.
        n_targets: How many targets both are over.
    """

    loss: float
    accuracy: float | None
    n_targets: int


class TrainState:
    """Hold `turn` to read the arrays, so that no other thread's step is half done."""

    def __init__(self, setup: Setup, threads: int) -> None:
        """All arrays start as zeros, which take no memory until they are written."""
        self.setup, self.threads = setup, threads
        self.extra: object = None
        self._turns = Turns()
        self._stepping_process: int | None = None
        self._inherited_digest = ""
        self.num_bytes = memory.require_room(setup, threads)
        shapes, config = setup.shapes, setup.model.config
        trained = {name: shapes[name] for name in setup.trainable}
        self.weights = memory.zeros(shapes)
        self.first_moments, self.second_moments = memory.zeros(trained), memory.zeros(trained)
        self._unsealed = [values for name, values in self.weights.items() if name not in trained]
        self._gradients = memory.zeros(trained)
        kept = (self._gradients, self.first_moments, self.second_moments)
        self.engine = _engine.Trainer(
            [
                (
                    name.replace("score.", "lm_head."),
                    values,
                    (kept[0][name], kept[1][name], kept[2][name]) if name in trained else None,
                    values.ndim == 2 or setup.optimizer.decay_vectors,
                )
                for name, values in self.weights.items()
            ],
            **architecture(config),
            lora_scale=setup.lora.scale if setup.lora else 0.0,
            dropout=setup.stepping["dropout"],
            seed=setup.stepping["seed"],
            dtype=setup.stepping["dtype"],
            frozen_cache_bytes=memory.frozen_cache_bytes(config, setup.trainable),
            threads=threads,
        )

    @property
    def turn(self) -> threading.RLock:
        if self._stepping_process not in (None, os.getpid()):
            raise RuntimeError(
                "this process was forked during a step of the trainer, so its weights may be half "
                "updated; fork between steps"
            )
        return self._turns.lock

    def set_weights(self, tensors: Mapping[str, Tensor]) -> None:
        for name in tensors:
            self.weights[name][...] = np.asarray(tensors[name])

    @property  # not cached_property, whose lock a forked child may find held
    def inherited_digest(self) -> str:
        """Identifies the weights that this run never changes."""
        if not self._inherited_digest:
            digest = hashlib.sha256()
            for name in sorted(self.setup.inherited):
                digest.update(self.weights[name].data)
            self._inherited_digest = digest.hexdigest()
        return self._inherited_digest

    def step(self, inputs: Rows, targets: Rows, lr: float | None) -> Step:
        optimizer = self.setup.optimizer
        lr = optimizer.lr if lr is None else checks.number("lr", lr, minimum=0)
        ids, wanted, lengths = self._batch(inputs, targets)
        with self.turn:
            try:
                self._stepping_process = os.getpid()
                loss, norm = self.engine.step(
                    ids,
                    wanted,
                    lengths,
                    lr=lr,
                    beta1=optimizer.betas[0],
                    beta2=optimizer.betas[1],
                    eps=optimizer.eps,
                    weight_decay=optimizer.weight_decay,
                    clip=optimizer.clip or math.inf,
                )
            finally:
                self._stepping_process = None
        if not (math.isfinite(loss) and math.isfinite(norm)):
            raise FloatingPointError(
                f"step {self.engine.steps + 1} has a loss of {loss:g} and a gradient norm of "
                f"{norm:g}, so it was not made; train with a lower learning rate"
            )
        return Step(loss, norm, int(np.count_nonzero(wanted != IGNORED)))

    def gradients(self, inputs: Rows, targets: Rows) -> tuple[float, dict[str, Floats]]:
        batch = self._batch(inputs, targets)
        with self.turn:
            return self.engine.gradients(*batch), self.copies(self._gradients)

    def loss(self, inputs: Rows, targets: Rows) -> float:
        batch = self._batch(inputs, targets)
        with self.turn:
            return self.engine.loss(*batch)

    def evaluate(self, inputs: Rows, targets: Rows) -> Evaluation:
        ids, wanted, lengths = self._batch(inputs, targets)
        n_targets, n_classes = int(np.sum(wanted != IGNORED)), self.setup.model.config.n_classes
        with self.turn:
            if n_classes is None:
                return Evaluation(self.engine.loss(ids, wanted, lengths), None, n_targets)
            out = np.empty((len(lengths), n_classes), np.float32)
            self.engine.logits(ids, lengths, out, last_only=True)
        classes = wanted[np.cumsum(lengths) - 1]
        logits, classes = out[classes != IGNORED].astype(np.float64), classes[classes != IGNORED]
        if not np.isfinite(logits).all():
            return Evaluation(math.nan, math.nan, n_targets)
        losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(n_targets), classes]
        accuracy = np.mean(logits.argmax(axis=1) == classes)
        return Evaluation(float(losses.mean()), float(accuracy), n_targets)

    def copies(self, arrays: Mapping[str, Floats]) -> dict[str, Floats]:
        with self.turn:
            return {name: array.copy() for name, array in arrays.items()}

    def _seal_frozen_weights(self) -> None:
        """From its first pass on, the engine keeps results that they gave."""
        for values in self._unsealed:
            values.flags.writeable = False
        self._unsealed = []

    def _batch(
        self, inputs: Rows, targets: Rows
    ) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int64]]:
        self._seal_frozen_weights()
        config = self.setup.model.config
        rows, wanted = checked_examples(
            inputs, targets, config.vocab_size, config.context_length, config.n_classes
        )
        ids, lengths = end_to_end(rows)
        return ids, np.concatenate(wanted), lengths
