"""The whole model: its logits, greedy text, and gradients."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from gptkern._base import checks
from gptkern._base.examples import IGNORED, Rows, checked_examples
from gptkern._base.options import takes
from gptkern._base.paths import DEFAULT_MODEL, Source
from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._checkpoints.generation_config import end_ids
from gptkern._checkpoints.loading import open_checkpoint
from gptkern._checkpoints.options import Reading
from gptkern._checkpoints.tokenizers import TokenizerSource
from gptkern.config import Config
from gptkern.reference._kernels import Array, float64
from gptkern.reference._passes import Backward, Forward


class GPT2:
    """The model, from a `Config` and weights as `gptkern.load_weights` gives them.

    The weights may include a trainer's adapters. `lora_scale` is then their alpha / rank.
    """

    def __init__(
        self, config: Config, weights: Mapping[str, ArrayLike], *, lora_scale: float | None = None
    ) -> None:
        checks.instance("config", config, Config)
        if lora_scale is None and any(".lora_" in name for name in weights):
            raise ValueError("these weights have adapters; pass lora_scale=, their alpha / rank")
        self.config = config
        self._forward = Forward(config, weights, checks.number("lora_scale", lora_scale or 0.0))
        # For the start and end ids that the config leaves open.
        self._source = Checkpoint(config, {}, TokenizerSource("the weights", None))

    @classmethod
    @takes(Reading)
    def from_pretrained(cls, source: Source = DEFAULT_MODEL, **options: Unpack[Reading]) -> "GPT2":
        """Opens whatever `gptkern.load_weights` does."""
        checkpoint = open_checkpoint(source, **options)
        model = cls(checkpoint.config, checkpoint.weights())
        model._source = replace(checkpoint, tensors={})
        return model

    def __repr__(self) -> str:
        return f"<gptkern.reference.GPT2 of {self.config.num_parameters:,} parameters>"

    def __call__(self, ids: ArrayLike) -> Array:
        """Logits: (batch, tokens) to (batch, tokens, vocab), or (tokens,) to (tokens, vocab)."""
        ids = checks.token_ids("ids", ids, self.config.vocab_size)
        context = self.config.context_length
        if ids.ndim not in (1, 2) or ids.shape[-1] > context:
            raise ValueError(
                f"ids has shape {ids.shape}; it should be (tokens,) or (batch, tokens), "
                f"with at most {context} tokens"
            )
        return self._forward.head(self._forward.stream(ids))

    def activations(self, ids: ArrayLike) -> dict[str, Array]:
        """The value at every site, in the order of the pass."""
        seen: dict[str, Array] = {}
        self.with_hook(lambda x, site: seen.setdefault(site, x))(ids)
        return seen

    def with_hook(self, function: Callable[[Array, str], Array]) -> "GPT2":
        """A model that goes on with function(x, site) in place of each site's value."""
        view, before = copy.copy(self), self._forward.site
        view._forward = copy.copy(self._forward)
        view._forward.site = lambda x, site: function(before(x, site), site)
        return view

    def gradients(
        self, inputs: Rows, targets: Rows, *, dropout: float = 0.0, seed: int = 0, steps: int = 0
    ) -> tuple[float, dict[str, Array]]:
        """The mean loss and every weight's gradient, for rows as `Trainer.gradients` takes them.

        Dropout is that of a trainer with this `seed`, which has made `steps` updates.
        """
        config = self.config
        rows, wanted = checked_examples(
            inputs, targets, config.vocab_size, config.context_length, config.n_classes
        )
        n_targets = sum(int((row != IGNORED).sum()) for row in wanted)
        backward = Backward(
            self._forward,
            checks.fraction("dropout", dropout),
            checks.seed("seed", seed),
            checks.integer("steps", steps),
        )
        weights = self._forward.weights
        backward.gradients = {name: np.zeros(np.shape(weights[name])) for name in weights}
        loss = sum(backward.add_row(*row, n_targets) for row in zip(rows, wanted, strict=True))
        return loss, backward.gradients

    def site_gradients(self, ids: ArrayLike, d_logits: ArrayLike) -> dict[str, Array]:
        """The gradient of sum(d_logits * logits) at every site, for one row of ids.

        It passes through a hook as if that had changed nothing.
        """
        ids = checks.token_ids("ids", ids, self.config.vocab_size)
        if ids.ndim != 1:
            raise ValueError(f"ids has shape {ids.shape}; it should be (tokens,)")
        checks.require_fit("ids", len(ids), self.config.context_length)
        backward = Backward(self._forward, dropout=0.0, seed=0, steps=0)
        logits, grad = backward.head(backward.stream(ids)), float64(d_logits)
        if grad.shape != logits.shape:
            raise ValueError(f"d_logits has shape {grad.shape}; it should be {logits.shape}")
        backward.stream_back(backward.head_back(grad))
        return backward.by_site

    def generate_ids(
        self,
        rows: Iterable[ArrayLike],
        max_new_tokens: int = 50,
        *,
        use_cache: bool = True,
        stop_at_eos: bool = True,
    ) -> list[list[int]]:
        """Each row's greedy continuation. There is no cache: `use_cache` changes nothing."""
        count = checks.integer("max_new_tokens", max_new_tokens)
        ends = end_ids(self._source) if stop_at_eos else ()
        prompts = checks.token_rows("rows", rows, self.config.vocab_size)
        return [self._continue(prompt.tolist(), count, ends) for prompt in prompts]

    def _continue(self, prompt: list[int], count: int, ends: tuple[int, ...]) -> list[int]:
        if not prompt:
            if (bos_id := self._source.tokenizer.bos_id(self.config)) is None:
                raise ValueError("a row is empty, and this model has no start token to begin from")
            prompt = [bos_id]
        new: list[int] = []
        for _ in range(count):
            window = np.array((prompt + new)[-self.config.context_length :], np.int32)
            logits = self._forward.head(self._forward.stream(window)[-1])
            if np.isnan(logits).any():
                raise ValueError("the logits are NaN, so no token is the likeliest")
            if (token := int(logits.argmax())) in ends:
                break
            new.append(token)
        return new
