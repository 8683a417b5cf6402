"""Training as users see it. Each method hands its work to the module that does it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gptkern._base import checks
from gptkern._base.arrays import Floats
from gptkern._base.examples import Rows
from gptkern._base.paths import DEFAULT_MODEL, Source
from gptkern._checkpoints.checkpoint import Weights
from gptkern._checkpoints.huggingface import labels_in
from gptkern._checkpoints.loading import open_checkpoint
from gptkern._checkpoints.text_rule import TextRule
from gptkern._checkpoints.untrained import untrained
from gptkern._training import export, saving, setup
from gptkern._training.options import AdamW, LoRA
from gptkern._training.state_files import resume
from gptkern._training.train_state import Step, TrainState
from gptkern.config import Config
from gptkern.model import GPT2
from gptkern.tokenizer import Tokenizer

__all__ = ["Trainer"]

_DEFAULT_OPTIMIZER = AdamW()


class Trainer:
    """A GPT-2 in training. The same steps give the same bits, on any number of threads.

    `inputs` and `targets` are rows of ids of any lengths. Each target is the token that follows its
    input, or -100 to count for nothing. With a class head, `targets` has one class for each row.

    Args:
        source: What `GPT2.from_pretrained` opens, with the same options; or a `Config`, for a new
            model.
        trainable: Shell patterns over weight names. None is every weight or, with `lora`, the
            adapters and any class head.
        n_classes: Puts a new class head on the model.
        labels: The classes' names, which are saved with the model. They imply `n_classes`.
        dropout: The share of activations that each step zeroes at random.
        seed: Decides new weights and dropout.
        dtype: "float32" or "bfloat16": the type of the products. The weights stay float32.
    """

    def __init__(
        self,
        source: Source | Config = DEFAULT_MODEL,
        *,
        optimizer: AdamW = _DEFAULT_OPTIMIZER,
        trainable: Iterable[str] | None = None,
        lora: LoRA | None = None,
        n_classes: int | None = None,
        labels: Iterable[str] | None = None,
        dropout: float = 0.0,
        seed: int = 0,
        dtype: str = "float32",
        device: str = "cpu",
        threads: int | None = None,
        revision: str | None = None,
        n_heads: int | None = None,
        tokenizer: Tokenizer | Source | None = None,
        subfolder: Source | None = None,
        filename: Source | None = None,
        adapter: Source | None = None,
        activation: str | None = None,
    ) -> None:
        checks.training_device(device)
        dtype, threads = checks.training_dtype(dtype), checks.threads(threads)
        dropout, seed = checks.fraction("dropout", dropout), checks.seed("seed", seed)
        checks.instance("optimizer", optimizer, AdamW)
        if lora is not None:
            checks.instance("lora", lora, LoRA)

        picked: dict[str, Any] = {
            "n_heads": n_heads,
            "subfolder": subfolder,
            "filename": filename,
            "adapter": adapter,
            "activation": activation,
        }
        if not isinstance(source, Config):
            model = open_checkpoint(source, revision=revision, tokenizer=tokenizer, **picked)
        elif all(option is None for option in (revision, *picked.values())):
            model = untrained(source, seed, tokenizer)
        else:
            raise ValueError(
                "revision, n_heads, subfolder, filename, adapter and activation are for a "
                "checkpoint; a Config describes a new model by itself"
            )
        # An adapter names its base and nothing else, so a base that needs options goes with it.
        base = setup.AdapterBase.of(model) if lora and not any(picked.values()) else None
        learnt_classes = None if isinstance(source, Config) else model.config.n_classes
        model = setup.with_class_head(model, n_classes, labels, seed)
        names = setup.choose_trainable(trainable, model.config, lora)
        setup.check_head(model.config, names, is_new=model.config.n_classes != learnt_classes)
        bare = dataclasses.replace(model, tensors={})
        fixed = setup.Setup(bare, base, optimizer, lora, names, dropout, seed, dtype)
        self._state = TrainState(fixed, threads)
        self._state.set_weights(model.tensors)
        self._state.set_weights(setup.new_adapters(model.config, lora, seed))

    @classmethod
    def resume(
        cls, folder: Source, *, threads: int | None = None, base: Source | None = None
    ) -> Trainer:
        """The trainer that was saved there. `base` says where an adapter's base has moved to."""
        trainer = cls.__new__(cls)
        trainer._state = resume(folder, checks.threads(threads), base)
        return trainer

    def __repr__(self) -> str:
        return (
            f"<gptkern.Trainer of {self.num_trainable:,} trainable weights, at step {self.steps}>"
        )

    def step(self, inputs: Rows, targets: Rows, *, lr: float | None = None) -> Step:
        """Makes one update, from the mean loss of all the targets. `lr` is for this step alone.

        If the loss or a gradient is not finite, raises `FloatingPointError` and changes nothing.
        """
        return self._state.step(inputs, targets, lr)

    def gradients(self, inputs: Rows, targets: Rows) -> tuple[float, dict[str, Floats]]:
        """The loss and gradients that `step` would find, before clipping. Changes nothing."""
        return self._state.gradients(inputs, targets)

    def loss(self, inputs: Rows, targets: Rows) -> float:
        """The mean cross-entropy of the targets, in nats, without dropout."""
        return self._state.loss(inputs, targets)

    def weights(self) -> dict[str, Floats]:
        """Copies, named and laid out as `load_weights` gives them. Adapters are not merged."""
        return Weights(self._state.copies(self._state.weights), self._state.setup.model)

    def model(
        self, *, dtype: str = "float32", device: str = "cpu", threads: int | None = None
    ) -> GPT2:
        """A model with the present weights, adapters merged, which later steps leave alone."""
        threads = self.threads if threads is None else checks.threads(threads)
        with self._state.turn:
            return GPT2(
                export.merged(self._state), checks.dtype(dtype), checks.device(device), threads
            )

    def save(self, folder: Source, *, overwrite: bool = False) -> Path:
        """Writes a Hugging Face or PEFT folder with the state to resume, and returns its path."""
        return self._save(folder, overwrite=overwrite)

    def _save(
        self,
        folder: Source,
        *,
        overwrite: bool,
        model: bool = True,
        state: bool = True,
        extra: object = None,
    ) -> Path:
        """The model and the state can be saved apart. `extra` is JSON to keep with the state."""
        return saving.save(self._state, folder, overwrite, model, state, extra)

    def _set_text_rule(self, rule: TextRule) -> None:
        """Says how a classifier's texts became its rows. Every later save stores that."""
        model = self._state.setup.model
        model = dataclasses.replace(model, settings={**model.settings, **rule.settings()})
        self._state.setup = dataclasses.replace(self._state.setup, model=model)

    @property
    def steps(self) -> int:
        """How many updates have been made, also before a resume."""
        return self._state.engine.steps

    @property
    def config(self) -> Config:
        """The model's sizes and options."""
        return self._state.setup.model.config

    @property
    def tokenizer(self) -> Tokenizer:
        """Built, and downloaded if need be, when first asked for."""
        return self._state.setup.model.tokenizer.load_for(self.config)

    @property
    def labels(self) -> list[str] | None:
        """A class head's names for its classes, if it has any."""
        return labels_in(self._state.setup.model.settings, self.config)

    @property
    def optimizer(self) -> AdamW:
        """The optimizer's settings."""
        return self._state.setup.optimizer

    @property
    def lora(self) -> LoRA | None:
        """The adapters' settings."""
        return self._state.setup.lora

    @property
    def trainable(self) -> tuple[str, ...]:
        """The names of the weights that steps change."""
        return self._state.setup.trainable

    @property
    def num_trainable(self) -> int:
        """How many numbers those weights hold."""
        return sum(self._state.weights[name].size for name in self.trainable)

    @property
    def num_bytes(self) -> int:
        """The memory that a step of any size needs at most, with the weights and the optimizer."""
        return self._state.num_bytes

    @property
    def dtype(self) -> str:
        """The type of the products."""
        return self._state.setup.dtype

    @property
    def threads(self) -> int:
        """How many threads a call runs on."""
        return self._state.threads
