"""The options of one generation: their checks against each other, and their form for the engine."""

import os
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gptkern import _engine
from gptkern._base import arrays, checks
from gptkern._base.options import Wording, checked
from gptkern._inference.codec import TextCodec
from gptkern._inference.network import Network
from gptkern._inference.options import Process, Request
from gptkern.config import Config


@dataclass(frozen=True)
class DecodingPlan:
    request: Request
    engine_options: _engine.Options
    seeds: NDArray[np.uint64]  # for each prompt
    process: Process | None  # which the engine does not keep alive

    @property
    def searches_beams(self) -> bool:
        return self.request["num_beams"] > 1 and self.request["max_new_tokens"] > 0


def plan_decoding(
    network: Network,
    codec: TextCodec,
    options: Mapping[str, object],
    n_prompts: int,
    n_choices: int,
    *,
    keep_cache: bool = False,
) -> DecodingPlan:
    """Only ids below `n_choices` are picked."""
    network.require_language_head("generate")
    request = checked_request(options, Wording(Request), network.config)
    process = None
    if request["process"] is not None:
        if network.device != "cpu":
            raise ValueError("process needs device='cpu'; on a GPU, ban tokens with logit_bias")
        process = partial(_processed, request["process"], network.config.vocab_size)
    derived = {
        # The garbage collector cannot see into the engine, and it may well refer to its stream.
        "process": process and weakref.proxy(process),
        "n_choices": n_choices,
        "end_ids": codec.end_ids if request["stop_at_eos"] else (),
        "per_prompt": request["n"],
        "logprobs": request["details"],
        "keep_cache": keep_cache,
        "top_k": min(request["top_k"] or 0, n_choices),
        "logit_bias": list((request["logit_bias"] or {}).items()),
    }
    engine_options = _engine.Options(**{**request, **derived})
    return DecodingPlan(request, engine_options, _seeds(request["seed"], n_prompts), process)


def _processed(
    process: Process, vocab_size: int, ids: list[int], logits: NDArray[np.float32]
) -> NDArray[np.float32]:
    """The engine has only the logits of the ids that it may pick. The user gets a whole row."""
    n_choices = len(logits)
    if n_choices < vocab_size:
        logits = np.append(logits, np.full(vocab_size - n_choices, -np.inf, np.float32))
    if (returned := process(ids, logits)) is None:
        raise TypeError("process returned None; it should return the logits to use")
    result = arrays.real("what process returned", returned)
    if result.dtype == np.bool_:  # as logits of 0 and 1, it would ban nothing
        raise TypeError("process returned a mask; return np.where(mask, logits, -np.inf)")
    if result.shape != logits.shape:
        raise ValueError(
            f"process returned the shape {result.shape}; it should return the shape that it was "
            f"given, {logits.shape}"
        )
    return arrays.floats("what process returned", result[:n_choices])


def checked_request(
    options: Mapping[str, object], wording: Wording, config: Config | None
) -> Request:
    """Without a config, the bounds that only the model knows are left out."""
    request = checked(Request, options, wording)
    if config:
        checks.integer(wording.name("keep"), request["keep"] or 1, 1, config.context_length)
        last = max(request["logit_bias"] or [0])
        checks.integer(f"an id in {wording.name('logit_bias')}", last, 0, config.vocab_size - 1)
    _check_sampling(request, wording)
    _check_beams(request, wording)
    return request


def _check_sampling(request: Request, wording: Wording) -> None:
    if request["temperature"] != 0:
        return
    remedy = f"a temperature, such as {wording.given('temperature', 1.0)}"
    limits = {option: request.get(option) for option in ("top_k", "top_p", "min_p")}
    if given := [wording.given(*limit) for limit in limits.items() if limit[1] is not None]:
        raise ValueError(
            f"{' and '.join(given)} {'have' if given[1:] else 'has'} no effect at temperature 0, "
            f"which always takes the likeliest token; set {remedy}"
        )
    if (n := request["n"] or 1) > request["num_beams"]:
        raise ValueError(
            f"{wording.given('n', n)} asks for different results, which need {remedy}, or "
            f"{wording.name('num_beams')} of at least {n}"
        )


def _check_beams(request: Request, wording: Wording) -> None:
    name, num_beams = wording.name, request["num_beams"]
    if num_beams == 1 and request["length_penalty"] != 1:
        raise ValueError(
            f"{name('length_penalty')} ranks beams, so it needs {name('num_beams')} above 1"
        )
    conflicts = {
        f"a {name('temperature')}": request["temperature"] != 0,
        name("stop"): bool(request["stop"]),
        wording.given("stop_at_eos", False): not request["stop_at_eos"],
    }
    for other, given in conflicts.items():
        if given and num_beams > 1:
            raise ValueError(
                f"{wording.given('num_beams', num_beams)} cannot go with {other}: beam search "
                "looks for the likeliest texts, which end at end-of-text or at "
                f"{name('max_new_tokens')}"
            )


def _seeds(seed: int | Iterable[int] | None, n_rows: int) -> NDArray[np.uint64]:
    if seed is None:
        return np.frombuffer(os.urandom(8 * n_rows), np.uint64).copy()
    seeds = [seed] * n_rows if isinstance(seed, int) else list(seed)
    if len(seeds) != n_rows:
        raise ValueError(
            f"seed must be one integer, or one for each of the {n_rows} rows, not {len(seeds)}"
        )
    return np.array(seeds, np.uint64)
