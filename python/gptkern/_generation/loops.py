"""Continues prompts: texts or rows of ids, whole or as a stream."""

import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._generation.job import Completion, Job
from gptkern._generation.plan import Plan, plan
from gptkern._generation.request import Request
from gptkern._runtime.network import Network
from gptkern._text.codec import TextCodec


def generate_ids(network: Network, codec: TextCodec, rows: object, request: Request) -> list[Any]:
    vocab_size = network.config.vocab_size
    prompts = checks.token_rows("rows", rows, vocab_size)
    checked = plan(network, codec, request, len(prompts), vocab_size)
    results = _start(network, codec, prompts, checked).tokens()
    if not checked.details:
        return _by_prompt([ids for ids, _, _ in results], checked.n)
    before = (prompt for prompt in prompts for _ in range(checked.n or 1))
    completions = [
        Completion(codec.continuation_at_hand(prompt, result[0]), *result)
        for prompt, result in zip(before, results, strict=True)
    ]
    return _by_prompt(completions, checked.n)


def generate_texts(
    network: Network, codec: TextCodec, prompt: Any, request: Request, allow_special: bool
) -> Any:
    """One result for a string, and a list of them for anything else."""
    _refuse_ids(prompt, "generate_ids([ids])")
    rows = [codec.encode_prompt(text, allow_special) for text in checks.texts("prompt", prompt)]
    checked = plan(network, codec, request, len(rows), codec.n_choices)
    completions = _start(network, codec, rows, checked).completions()
    results = _by_prompt([one if checked.details else one.text for one in completions], checked.n)
    return results[0] if isinstance(prompt, str) else results


def stream(
    network: Network, codec: TextCodec, prompt: str, request: Request, allow_special: bool
) -> Iterator[str]:
    """Not itself a generator, so that a wrong argument fails at the call."""
    _refuse_ids(prompt, "session(ids).stream()")
    rows = [codec.encode_prompt(checks.text("prompt", prompt), allow_special)]
    job = _start(network, codec, rows, plan(network, codec, request, 1, codec.n_choices))
    return (piece for _, _, piece in job.pieces() if piece)


def _start(
    network: Network, codec: TextCodec, rows: Sequence[NDArray[np.int32]], checked: Plan
) -> Job:
    prompts = [network.engine.session(codec.or_start(row), checked.keep) for row in rows]
    return Job(network, codec, checked, prompts, rows)


def _by_prompt(results: list[Any], n: int | None) -> list[Any]:
    return results if n is None else [results[at : at + n] for at in range(0, len(results), n)]


def _refuse_ids(prompt: object, instead: str) -> None:
    first = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    for _ in range(2):  # a row, or a batch of rows
        first = first[0] if isinstance(first, list | tuple) and first else first
    if isinstance(first, numbers.Integral) and np.iterable(prompt):
        raise TypeError(f"prompt must be text, not token ids; for those, write model.{instead}")
