"""Continues prompts: texts or rows of ids, whole or as a stream."""

import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import checks
from gptkern._base.notes import note
from gptkern._inference.generation.batch import Batch, Completion
from gptkern._inference.generation.plan import Plan, plan
from gptkern._inference.generation.prompts import encode_prompts
from gptkern._inference.generation.request import Request
from gptkern._inference.network import Network
from gptkern._text.codec import TextCodec


def generate_ids(network: Network, codec: TextCodec, rows: object, request: Request) -> list[Any]:
    vocab_size = network.config.vocab_size
    prompts = checks.token_rows("rows", rows, vocab_size)
    checked = plan(network, codec, request, len(prompts), vocab_size)
    results = start(network, codec, checked, prompts, prompts).tokens()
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
    checked, batch = _start_texts(
        network, codec, checks.texts("prompt", prompt), request, allow_special
    )
    completions = batch.completions()
    results = _by_prompt([one if checked.details else one.text for one in completions], checked.n)
    return results[0] if isinstance(prompt, str) else results


def stream(
    network: Network, codec: TextCodec, prompt: str, request: Request, allow_special: bool
) -> Iterator[str]:
    """Not itself a generator, so that a wrong argument fails at the call."""
    _refuse_ids(prompt, "session(ids).stream()")
    _, batch = _start_texts(network, codec, [checks.text("prompt", prompt)], request, allow_special)
    return (piece for _, _, piece in batch.pieces() if piece)


def start(
    network: Network,
    codec: TextCodec,
    checked: Plan,
    rows: Sequence[NDArray[np.int32]],
    before: Sequence[ArrayLike],
) -> Batch:
    """Continues `rows`. Each new text is spelled as it reads after its ids in `before`."""
    if checked.one_seed and len({row.tobytes() for row in rows}) < len(rows):
        note(
            "equal prompts with one seed give equal samples; for different ones, give the prompt "
            "once and ask for n of them, as in n=3"
        )
    prompts = [network.engine.session(codec.or_start(row), checked.keep) for row in rows]
    return Batch(network, codec, checked, prompts, before)


def _start_texts(
    network: Network, codec: TextCodec, texts: list[str], request: Request, allow_special: bool
) -> tuple[Plan, Batch]:
    rows = encode_prompts(codec, texts, allow_special)
    checked = plan(network, codec, request, len(rows), codec.n_choices)
    typed = [row[len(codec.prompt_start) :] for row in rows]
    return checked, start(network, codec, checked, rows, typed)


def _by_prompt(results: list[Any], n: int | None) -> list[Any]:
    return results if n is None else [results[at : at + n] for at in range(0, len(results), n)]


def _refuse_ids(prompt: object, instead: str) -> None:
    first = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    for _ in range(2):  # a row, or a batch of rows
        first = first[0] if isinstance(first, list | tuple) and first else first
    if isinstance(first, numbers.Integral) and np.iterable(prompt):
        raise TypeError(f"prompt must be text, not token ids; for those, write model.{instead}")
