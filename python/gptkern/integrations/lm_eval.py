"""gptkern as a model of lm-evaluation-harness.

Run as a module, this is the harness's own command line with `--model gptkern` added.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from gptkern._base.extras import extra
from gptkern._runtime.loaded import parts
from gptkern._scoring.batches import BATCH_CHARACTERS, by_size
from gptkern._scoring.likelihood import loglikelihood_ids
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

_Answer = TypeVar("_Answer")


@register_model("gptkern")
class GptkernLM(LM):  # type: ignore[misc]  # the harness ships no types
    """Answers the harness's three kinds of request.

    Give a loaded model, or a source with any options of `GPT2.from_pretrained`. `pretrained` is
    the harness's usual name for the source. Its batch sizes are accepted and not needed.
    """

    def __init__(
        self,
        model_or_source: GPT2 | str | os.PathLike[str] = "openai-community/gpt2",
        *,
        pretrained: str | None = None,
        batch_size: int | str | None = None,
        max_batch_size: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if options.get("device") == "cuda:0":
            options["device"] = "cuda"
        if not isinstance(model_or_source, GPT2):
            model_or_source = GPT2.from_pretrained(pretrained or model_or_source, **options)
        elif options or pretrained:
            names = ", ".join(options) or "pretrained"
            raise TypeError(f"{names} must go with a source; the model given is already loaded")
        self._network, self._codec = parts(model_or_source)
        self._network.require_language_head("run a benchmark")
        self.model = model_or_source

    def loglikelihood(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        return self._answer("loglikelihood", requests, self.model.loglikelihood)

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        return self._answer("loglikelihood_rolling", requests, self._rolling)

    def generate_until(self, requests: list[Instance]) -> list[str]:
        return self._answer("generate_until", requests, self._generate)

    def _answer(
        self, kind: str, requests: list[Instance], run: Callable[[list[Any]], Iterable[_Answer]]
    ) -> list[_Answer]:
        """Runs a batch at a time, so that the bar moves and the harness's cache fills."""
        answers = []
        with tqdm(total=len(requests), desc=kind, disable=None) as bar:
            arguments = (request.args for request in requests)
            for batch in by_size(arguments, lambda args: len(args[0]) + 64, BATCH_CHARACTERS):
                for args, answer in zip(batch, run(batch), strict=True):
                    self.cache_hook.add_partial(kind, args, answer)
                    answers.append(answer)
                bar.update(len(batch))
        return answers

    def _rolling(self, batch: list[tuple[str]]) -> list[float]:
        start, length = self._codec.start_id(), self.model.config.context_length
        owners, pairs = [], []
        for index, (text,) in enumerate(batch):
            ids = self._codec.encode(text).tolist()
            for window in get_rolling_token_windows(ids, start, length, context_len=1):
                context, continuation = make_disjoint_window(window)
                pairs.append((np.array(context, np.int32), np.array(continuation, np.int32)))
                owners.append(index)
        sums = [0.0] * len(batch)
        for index, (nats, _) in zip(owners, loglikelihood_ids(self._network, pairs), strict=True):
            sums[index] += nats
        return sums

    def _generate(self, batch: list[tuple[str, dict[str, Any]]]) -> list[str]:
        texts = []
        for settings, group in groupby(batch, key=lambda args: args[1]):
            texts += self._continue([prompt for prompt, _ in group], settings)
        return texts

    def _continue(self, prompts: Sequence[str], request: dict[str, Any]) -> list[str]:
        length = self.model.config.context_length
        settings = normalize_gen_kwargs(request, min(256, length // 2))
        n_new, stops = settings.pop("max_gen_toks"), settings.pop("until")
        sampling = {name: settings.pop(name, None) for name in ("temperature", "top_k", "top_p")}
        if not settings.pop("do_sample"):
            sampling = {}
        if settings.pop("num_beams", 1) != 1:
            raise ValueError("generate_until does not support num_beams above 1")
        if settings:
            raise ValueError(f"generate_until does not support {', '.join(settings)}")
        if n_new >= length:
            raise ValueError(f"max_gen_toks must be below the context of {length}, not {n_new}")
        return self.model.generate(
            [self._tail(prompt, length - n_new) for prompt in prompts],
            n_new,
            stop=[stop for stop in stops if stop] or None,
            seed=np.random.randint(2**31, size=len(prompts)).tolist() if sampling else None,
            **{name: value for name, value in sampling.items() if value},
        )

    def _tail(self, prompt: str, room: int) -> str:
        """The harness cuts a prompt on the left, so that its continuation fits the context."""
        ids, offsets = self.model.tokenizer.encode_with_offsets(prompt)
        return prompt if len(ids) <= room else prompt[offsets[-room][0] :]


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
