"""gptkern as a model of lm-evaluation-harness.

Run as a module, this is the harness's own command line with `--model gptkern` added.
"""

import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from io import TextIOWrapper
from itertools import groupby
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._base.batches import BATCH_CHARACTERS, by_size
from gptkern._base.extras import extra
from gptkern._base.notes import note
from gptkern._base.system import system
from gptkern._engine import version
from gptkern._inference.loaded import parts
from gptkern._inference.scoring.likelihood import (
    EncodedPair,
    encode_pair,
    loglikelihood_ids,
    note_splits,
)
from gptkern.integrations._arguments import DECODING, loading_options
from gptkern.integrations._until import generate_until
from gptkern.model import GPT2

with extra("lm-eval", "the lm-eval adapter"):
    import lm_eval.models  # noqa: F401 - it lists its own models only while the registry is empty
    from lm_eval.api.instance import Instance
    from lm_eval.api.model import LM
    from lm_eval.api.registry import register_model
    from lm_eval.models.utils import normalize_gen_kwargs
    from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
    from tqdm import tqdm

__all__ = ["GptkernLM"]

_NEW_TOKENS = 256  # unless a task says otherwise

_Answer = TypeVar("_Answer")
_Ids: TypeAlias = NDArray[np.int32]


@register_model("gptkern")
class GptkernLM(LM):  # type: ignore[misc]  # the harness ships no types
    """Answers the harness's three kinds of request, as its transformers back end does.

    Give a loaded model, or a source with any options of `GPT2.from_pretrained` or of that back
    end. `pretrained` is the harness's usual name for the source. Its batch sizes are not needed.

    Args:
        max_length: The most tokens that the model reads; None is its whole context.
        add_bos_token: Whether the start token goes before every text; None asks the tokenizer.
        prefix_token_id: The context of a text that has none; None is the start token.
    """

    def __init__(
        self,
        model_or_source: GPT2 | str | os.PathLike[str] = "openai-community/gpt2",
        *,
        pretrained: str | None = None,
        batch_size: int | str | None = None,
        max_batch_size: int | None = None,
        max_length: int | None = None,
        add_bos_token: bool | None = None,
        prefix_token_id: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._decoding = {name: options.pop(name) for name in DECODING if name in options}
        options = loading_options(options)
        self._revision = (
            "" if isinstance(model_or_source, GPT2) else options.get("revision", "main")
        )
        if not isinstance(model_or_source, GPT2):
            model_or_source = GPT2.from_pretrained(pretrained or model_or_source, **options)
        elif options or pretrained:
            names = ", ".join(options) or "pretrained"
            raise TypeError(f"{names} must go with a source; the model given is already loaded")
        self.model = model_or_source
        self._network, self._codec = parts(self.model)
        self._network.require_language_head("run a benchmark")

        config = self.model.config
        self._length = config.context_length
        if max_length is not None and checks.integer("max_length", max_length, 1) > self._length:
            note(f"max_length={max_length} is cut to the model's context of {self._length} tokens")
        self._length = min(max_length or self._length, self._length)
        self._adds_start = (
            bool(self._codec.prompt_start)
            if add_bos_token is None
            else checks.flag("add_bos_token", add_bos_token)
        )
        if prefix_token_id is not None:
            checks.integer("prefix_token_id", prefix_token_id, 0, config.vocab_size - 1)
        self._prefix_id = prefix_token_id

    def get_model_info(self) -> dict[str, Any]:
        """What the harness records beside the results."""
        source = self.model.origin
        return {
            "model_num_parameters": self.model.config.num_parameters,
            "model_dtype": self.model.dtype,
            "model_device": self.model.device,
            "model_revision": self._revision,
            "model_sha": source.commit or "",
            **({"peft_sha": source.adapter_commit or ""} if source.adapter else {}),
            "gptkern_version": version,
        }

    def loglikelihood(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        splits: list[str | None] = []

        def run(batch: list[tuple[str, str]]) -> list[tuple[float, bool]]:
            pairs = [self._pair(len(splits) + index, pair) for index, pair in enumerate(batch)]
            splits.extend(pair.split for pair in pairs)
            return loglikelihood_ids(self._network, [pair[:2] for pair in pairs], self._length)

        answers = self._answer("loglikelihood", requests, run, disable_tqdm)
        note_splits(splits)
        return answers

    def loglikelihood_rolling(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[float]:
        return self._answer("loglikelihood_rolling", requests, self._rolling, disable_tqdm)

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        return self._answer("generate_until", requests, self._generate, disable_tqdm)

    def _answer(
        self,
        kind: str,
        requests: list[Instance],
        run: Callable[[list[Any]], Iterable[_Answer]],
        quiet: bool,
    ) -> list[_Answer]:
        """Runs a batch at a time, so that the bar moves and the harness's cache fills."""
        answers = []
        overhead = BATCH_CHARACTERS // (32 if kind == "generate_until" else 512)
        with tqdm(total=len(requests), desc=f"Running {kind} requests", disable=quiet) as bar:
            arguments = (request.args for request in requests)
            for batch in by_size(arguments, lambda args: len(args[0]) + overhead, BATCH_CHARACTERS):
                for args, answer in zip(batch, run(batch), strict=True):
                    self.cache_hook.add_partial(kind, args, answer)
                    answers.append(answer)
                bar.update(len(batch))
        return answers

    def _encode(self, text: str) -> _Ids:
        ids = self._codec.encode(text, allow_special=True)
        if not self._adds_start:
            return ids
        start = self._codec.start_id("pass add_bos_token=False")
        return ids if len(ids) and ids[0] == start else np.insert(ids, 0, start)

    def _prefix(self) -> int:
        if self._prefix_id is None:
            return self._codec.start_id("pass prefix_token_id")
        return self._prefix_id

    def _pair(self, index: int, texts: tuple[str, str]) -> EncodedPair:
        name = f"request {index}"
        if texts[0]:
            return encode_pair(name, texts, self._encode, self._prefix, self._length)
        plain = partial(self._codec.encode, allow_special=True)
        pair = encode_pair(name, texts, plain, self._prefix, self._length)
        if np.array_equal(pair.continuation[:1], pair.context):  # the text brought its own
            return pair._replace(continuation=pair.continuation[1:])
        return pair

    def _rolling(self, batch: list[tuple[str]]) -> list[float]:
        owners, pairs = [], []
        for index, (text,) in enumerate(batch):
            ids = self._encode(text).tolist()
            for window in get_rolling_token_windows(ids, self._prefix(), self._length, 1):
                context, continuation = make_disjoint_window(window)
                pairs.append((np.array(context, np.int32), np.array(continuation, np.int32)))
                owners.append(index)
        sums = [0.0] * len(batch)
        for index, (nats, _) in zip(owners, loglikelihood_ids(self._network, pairs), strict=True):
            sums[index] += nats
        return sums

    def _generate(self, batch: list[tuple[str, dict[str, Any]]]) -> list[str]:
        texts = []
        for request, group in groupby(batch, key=lambda args: args[1]):
            default = _NEW_TOKENS if self._length > _NEW_TOKENS else self._length // 2
            settings = normalize_gen_kwargs(self._decoding | request, default)
            rows = [self._codec.or_start(self._encode(prompt)) for prompt, _ in group]
            texts += generate_until(self.model, rows, settings, self._length)
        return texts


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    if isinstance(sys.stdout, TextIOWrapper):
        system.prepare_stream(sys.stdout)  # its table has arrows, which Windows' code pages lack
    cli_evaluate()
