"""Checks the options of generation, and drives the engine's loops."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gptkern import _engine
from gptkern._base import checks
from gptkern._runtime.network import Network
from gptkern._runtime.rows import end_to_end
from gptkern._text.codec import TextCodec
from gptkern._text.continuation import Continuation
from gptkern.tokenizer import Tokenizer

Seed = int | Iterable[int] | None
Stop = str | Iterable[str] | None

_SMALLEST_FLOAT32 = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Request:
    """The options of one call, as the caller gave them."""

    max_new_tokens: int
    use_cache: bool
    stop_at_eos: bool
    temperature: float
    top_k: int | None
    top_p: float | None
    seed: Seed


def generate_ids(
    network: Network, codec: TextCodec, rows: object, request: Request
) -> list[list[int]]:
    vocab_size = network.config.vocab_size
    return _start(
        network, codec, checks.token_rows("rows", rows, vocab_size), vocab_size, request
    ).finish()


def generate_texts(
    network: Network,
    codec: TextCodec,
    prompts: list[str],
    request: Request,
    stop: Stop,
    allow_special: bool,
) -> list[str]:
    stops = _check_stops(stop)
    rows = [codec.encode_prompt(prompt, allow_special) for prompt in prompts]
    generation = _start(network, codec, rows, codec.n_choices, request)
    if not stops:
        return list(map(codec.continuation, rows, generation.finish()))
    pieces: list[list[str]] = [[] for _ in prompts]
    for row, piece in _pieces(generation, codec.tokenizer, rows, stops):
        pieces[row].append(piece)
    return ["".join(row) for row in pieces]


def stream(
    network: Network,
    codec: TextCodec,
    prompt: str,
    request: Request,
    stop: Stop,
    allow_special: bool,
) -> Iterator[str]:
    """Not itself a generator, so that a wrong argument fails at the call."""
    prompt = checks.text("prompt", prompt)
    stops = _check_stops(stop)
    rows = [codec.encode_prompt(prompt, allow_special)]
    generation = _start(network, codec, rows, codec.n_choices, request)
    return (piece for _, piece in _pieces(generation, codec.tokenizer, rows, stops) if piece)


def _pieces(
    generation: _engine.Generation,
    tokenizer: Tokenizer,
    prompts: Sequence[NDArray[np.int32]],
    stops: list[str],
) -> Iterator[tuple[int, str]]:
    texts = [Continuation(tokenizer, prompt, stops) for prompt in prompts]
    while not generation.done:
        for row, token in generation.advance():
            yield row, texts[row].add(token)
            if texts[row].stopped:
                generation.stop(row)
    for row, text in enumerate(texts):
        yield row, text.finish()


def _start(
    network: Network,
    codec: TextCodec,
    rows: Sequence[NDArray[np.int32]],
    n_choices: int,
    request: Request,
) -> _engine.Generation:
    network.require_language_head("generate")
    temperature, top_k, top_p = _check_sampling(request)
    return network.engine.generate(
        *end_to_end([codec.or_start(row) for row in rows]),
        max_new_tokens=checks.integer("max_new_tokens", request.max_new_tokens),
        use_cache=checks.flag("use_cache", request.use_cache),
        eos_id=codec.eos_id if checks.flag("stop_at_eos", request.stop_at_eos) else None,
        n_choices=n_choices,
        temperature=temperature,
        top_k=min(top_k, n_choices),
        top_p=top_p,
        seeds=_check_seeds(request.seed, len(rows)),
    )


def _check_sampling(request: Request) -> tuple[float, int, float]:
    """Temperature, top_k and top_p as the engine takes them: 0 and 1 turn the last two off."""
    temperature = checks.number("temperature", request.temperature, 0)
    top_k = 0 if request.top_k is None else checks.integer("top_k", request.top_k, 1)
    top_p = 1.0 if request.top_p is None else checks.number("top_p", request.top_p, 0, 1)
    if top_p == 0:
        raise ValueError("top_p must be above 0 and at most 1, not 0")
    for name, value in (("top_k", request.top_k), ("top_p", request.top_p)):
        if value is not None and temperature == 0:
            raise ValueError(
                f"{name}={value} has no effect at temperature 0, which is greedy; "
                "set a temperature, such as 1.0"
            )
    return temperature, top_k, max(top_p, _SMALLEST_FLOAT32)


def _check_seeds(seed: Seed, n_rows: int) -> NDArray[np.uint64]:
    if seed is None:
        return np.frombuffer(os.urandom(8 * n_rows), np.uint64).copy()
    if isinstance(seed, str | bytes) or not np.iterable(seed):
        return np.full(n_rows, checks.integer("seed", seed, 0, 2**64 - 1), np.uint64)
    seeds = [checks.integer(f"seed[{row}]", one, 0, 2**64 - 1) for row, one in enumerate(seed)]
    if len(seeds) != n_rows:
        raise ValueError(
            f"seed must be one integer, or one for each of the {n_rows} rows, not {len(seeds)}"
        )
    return np.array(seeds, np.uint64)


def _check_stops(stop: Stop) -> list[str]:
    stops = [] if stop is None else checks.texts("stop", stop)
    if "" in stops:
        raise ValueError("stop must not hold an empty string, which would match at once")
    return stops
