"""Continues prompts: texts or rows of ids, whole or as a stream."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import checks
from gptkern._base.notes import note
from gptkern._inference.codec import TextCodec
from gptkern._inference.generation.batch import Batch, Completion
from gptkern._inference.generation.plan import DecodingPlan, plan_decoding
from gptkern._inference.generation.prompts import encode_prompts
from gptkern._inference.network import Network


def generate_ids(
    network: Network, codec: TextCodec, rows: object, options: Mapping[str, object]
) -> list[Any]:
    vocab_size = network.config.vocab_size
    prompts = checks.token_rows("rows", rows, vocab_size)
    plan = plan_decoding(network, codec, options, len(prompts), vocab_size)
    results, n = start(network, codec, plan, prompts, prompts).tokens(), plan.request["n"]
    if not plan.request["details"]:
        return _by_prompt([ids for ids, _, _ in results], n)
    before = (prompt for prompt in prompts for _ in range(n or 1))
    completions = [
        Completion(codec.continuation_at_hand(prompt, result[0]), *result)
        for prompt, result in zip(before, results, strict=True)
    ]
    return _by_prompt(completions, n)


def generate_texts(
    network: Network, codec: TextCodec, prompt: Any, options: Mapping[str, Any]
) -> Any:
    """One result for a string, and a list of them for anything else."""
    _refuse_ids(prompt, "generate_ids([ids])")
    made = _start_texts(network, codec, checks.texts("prompt", prompt), options).completions()
    results = _by_prompt([one if options["details"] else one.text for one in made], options["n"])
    return results[0] if isinstance(prompt, str) else results


def stream(
    network: Network, codec: TextCodec, prompt: str, options: Mapping[str, Any]
) -> Iterator[str]:
    """Not itself a generator, so that a wrong argument fails at the call."""
    _refuse_ids(prompt, "session(ids).stream()")
    batch = _start_texts(network, codec, [checks.text("prompt", prompt)], options)
    return (piece for _, _, piece in batch.pieces() if piece)


def start(
    network: Network,
    codec: TextCodec,
    plan: DecodingPlan,
    rows: Sequence[NDArray[np.int32]],
    before: Sequence[ArrayLike],
) -> Batch:
    """Continues `rows`. Each new text is spelled as it reads after its ids in `before`."""
    one_seed = plan.request["temperature"] > 0 and isinstance(plan.request["seed"], int)
    if one_seed and len({row.tobytes() for row in rows}) < len(rows):
        note(
            "equal prompts with one seed give equal samples; for different ones, give the prompt "
            "once and ask for n of them, as in n=3"
        )
    keep = plan.request["keep"] or network.config.context_length
    prompts = [network.engine.session(codec.or_start(row), keep) for row in rows]
    return Batch(network, codec, plan, prompts, before)


def _start_texts(
    network: Network, codec: TextCodec, texts: list[str], options: Mapping[str, Any]
) -> Batch:
    rows = encode_prompts(codec, texts, options["allow_special"])
    plan = plan_decoding(network, codec, options, len(rows), codec.n_choices)
    typed = [row[len(codec.prompt_start) :] for row in rows]
    return start(network, codec, plan, rows, typed)


def _by_prompt(results: list[Any], n: int | None) -> list[Any]:
    return results if n is None else [results[at : at + n] for at in range(0, len(results), n)]


def _refuse_ids(prompt: object, instead: str) -> None:
    first = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    for _ in range(2):  # a row, or a batch of rows
        first = first[0] if isinstance(first, list | tuple) and first else first
    if isinstance(first, numbers.Integral) and np.iterable(prompt):
        raise TypeError(f"prompt must be text, not token ids; for those, write model.{instead}")
