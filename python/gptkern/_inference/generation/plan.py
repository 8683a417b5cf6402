"""A request of generation, as the engine takes it."""

import os
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gptkern import _engine
from gptkern._base import checks
from gptkern._inference.generation.request import (
    SMALLEST_FLOAT32,
    Request,
    Seed,
    Wording,
    checked_request,
)
from gptkern._inference.network import Network
from gptkern._text.codec import TextCodec


@dataclass(frozen=True)
class Plan:
    engine_options: _engine.Options
    seeds: NDArray[np.uint64]
    stops: list[str]
    num_beams: int
    length_penalty: float
    n: int | None
    keep: int
    details: bool
    one_seed: bool  # whether every prompt is sampled with the same


def plan(
    network: Network,
    codec: TextCodec,
    request: Request,
    n_prompts: int,
    n_choices: int,
    *,
    keep_cache: bool = False,
) -> Plan:
    """Checks the request. Only ids below `n_choices` are picked."""
    network.require_language_head("generate")
    request = checked_request(request, Wording(), network.config)
    options = _engine.Options(
        max_new_tokens=request.max_new_tokens,
        n_choices=n_choices,
        use_cache=request.use_cache,
        end_ids=codec.end_ids if request.stop_at_eos else (),
        per_prompt=request.n or 1,
        logprobs=request.details,
        keep_cache=keep_cache,
        temperature=request.temperature,
        # For the engine, top_k=0, top_p=1 and min_p=0 keep every token.
        top_k=min(request.top_k or 0, n_choices),
        top_p=max(request.top_p or 1.0, SMALLEST_FLOAT32),
        min_p=request.min_p or 0.0,
        logit_bias=list((request.logit_bias or {}).items()),
        repetition_penalty=request.repetition_penalty,
        no_repeat_ngram_size=request.no_repeat_ngram_size,
        min_new_tokens=request.min_new_tokens,
    )
    return Plan(
        options,
        _seeds(request.seed, n_prompts),
        list(request.stop or ()),
        request.num_beams if request.max_new_tokens else 1,  # or there is nothing to search
        request.length_penalty,
        request.n,
        request.keep or network.config.context_length,
        request.details,
        request.temperature > 0 and request.seed is not None and not np.iterable(request.seed),
    )


def _seeds(seed: Seed, n_rows: int) -> NDArray[np.uint64]:
    if seed is None:
        return np.frombuffer(os.urandom(8 * n_rows), np.uint64).copy()
    if isinstance(seed, str | bytes) or not np.iterable(seed):
        return np.full(n_rows, checks.seed("seed", seed), np.uint64)
    seeds = [checks.seed(f"seed[{row}]", one) for row, one in enumerate(seed)]
    if len(seeds) != n_rows:
        raise ValueError(
            f"seed must be one integer, or one for each of the {n_rows} rows, not {len(seeds)}"
        )
    return np.array(seeds, np.uint64)
