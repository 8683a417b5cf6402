"""The options of generation: as callers give them, and checked for the engine."""

import functools
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from gptkern import _engine
from gptkern._base import checks
from gptkern._runtime.network import Network
from gptkern._text.codec import TextCodec

Seed = int | Iterable[int] | None
Stop = str | Iterable[str] | None

MAX_BEAMS = 256
MAX_SAMPLES = 65_536
MAX_LENGTH_PENALTY = 30  # a length to this power still fits a double

_SMALLEST_FLOAT32 = float(np.finfo(np.float32).tiny)
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# What to write here for names that people know from transformers and from APIs.
_FOREIGN_NAMES = {
    "do_sample": "a temperature above 0, such as temperature=1.0, samples; the default is greedy",
    "max_length": "write max_new_tokens, which does not count the prompt",
    "max_tokens": "write max_new_tokens",
    "min_length": "write min_new_tokens, which does not count the prompt",
    "num_return_sequences": "write n",
    "stop_strings": "write stop",
    "sequence_bias": "write logit_bias={id: number}",
    "bad_words_ids": "ban a token with logit_bias={id: float('-inf')}",
    "suppress_tokens": "ban a token with logit_bias={id: float('-inf')}",
    "output_scores": "write details=True",
    "return_dict_in_generate": "write details=True",
    "early_stopping": "beams always stop as with transformers' default; leave it out",
    "pad_token_id": "nothing is padded here; leave it out",
    "attention_mask": "nothing is padded here: rows may have any lengths; leave it out",
    "eos_token_id": "write stop_at_eos=False to go on past end-of-text, or stop= to end at a text",
    "input_ids": "generate_ids takes rows of ids, as its first argument",
}


def explain_foreign_names(
    method: Callable[_Parameters, _Result],
) -> Callable[_Parameters, _Result]:
    @functools.wraps(method)
    def explaining(*arguments: _Parameters.args, **options: _Parameters.kwargs) -> _Result:
        for name in options:
            if name in _FOREIGN_NAMES:
                raise TypeError(f"{method.__name__} has no option {name}: {_FOREIGN_NAMES[name]}")
            if method.__name__ == "stream" and name in ("n", "num_beams", "details"):
                raise TypeError(f"stream gives one text as it is made; for {name}, use generate")
        return method(*arguments, **options)

    return explaining


@dataclass(frozen=True)
class Request:
    """The options of one call, as the caller gave them. `GPT2.generate` describes them."""

    max_new_tokens: int = 50
    use_cache: bool = True
    stop_at_eos: bool = True
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    seed: Seed = None
    stop: Stop = None
    logit_bias: Mapping[int, float] | None = None
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    min_new_tokens: int = 0
    num_beams: int = 1
    length_penalty: float = 1.0
    n: int | None = None
    keep: int | None = None
    details: bool = False

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Request":
        """Picks the options out of a method's arguments."""
        return cls(**{name: arguments[name] for name in OPTION_NAMES if name in arguments})


OPTION_NAMES = tuple(field.name for field in fields(Request))


@dataclass(frozen=True)
class Plan:
    """A checked request."""

    engine_options: _engine.Options
    seeds: NDArray[np.uint64]
    stops: list[str]
    num_beams: int
    length_penalty: float
    n: int | None
    keep: int
    details: bool


def plan(
    network: Network,
    codec: TextCodec,
    request: Request,
    n_prompts: int,
    n_choices: int,
    *,
    keep_cache: bool = False,
) -> Plan:
    """Only ids below `n_choices` are picked."""
    network.require_language_head("generate")
    max_new_tokens = checks.integer("max_new_tokens", request.max_new_tokens)
    sampling = _check_sampling(request, n_choices)
    stops = _check_stops(request.stop)
    stop_at_eos = checks.flag("stop_at_eos", request.stop_at_eos)
    num_beams, length_penalty = _check_beams(request, stops)
    n = _check_n(request, num_beams)
    details = checks.flag("details", request.details)
    options = _engine.Options(
        max_new_tokens=max_new_tokens,
        n_choices=n_choices,
        use_cache=checks.flag("use_cache", request.use_cache),
        eos_id=codec.eos_id if stop_at_eos else None,
        per_prompt=n or 1,
        logprobs=details,
        keep_cache=keep_cache,
        **sampling,
        **_check_penalties(request, network.config.vocab_size),
    )
    seeds = _check_seeds(request.seed, n_prompts)
    keep = check_keep(request.keep, network.config.context_length)
    num_beams = num_beams if max_new_tokens else 1  # there is nothing to search
    return Plan(options, seeds, stops, num_beams, length_penalty, n, keep, details)


def check_keep(keep: int | None, context_length: int) -> int:
    return context_length if keep is None else checks.integer("keep", keep, 1, context_length)


def _check_sampling(request: Request, n_choices: int) -> dict[str, Any]:
    """For the engine, top_k=0, top_p=1 and min_p=0 keep every token."""
    temperature = checks.number("temperature", request.temperature, 0)
    if isinstance(request.top_k, numbers.Integral) and request.top_k in (0, -1):
        checks.integer("top_k", request.top_k, -1)  # but False is no integer
        raise ValueError(
            f"top_k must be at least 1, not {request.top_k}; to keep every token, write top_k=None"
        )
    top_k = 0 if request.top_k is None else checks.integer("top_k", request.top_k, 1)
    top_p = 1.0 if request.top_p is None else checks.number("top_p", request.top_p, 0, 1)
    min_p = 0.0 if request.min_p is None else checks.number("min_p", request.min_p, 0, 1)
    if top_p == 0:
        raise ValueError("top_p must be above 0 and at most 1, not 0")
    for name in ("top_k", "top_p", "min_p"):
        if (value := getattr(request, name)) is not None and temperature == 0:
            raise ValueError(
                f"{name}={value} has no effect at temperature 0, which is greedy; "
                "set a temperature, such as 1.0"
            )
    return {
        "temperature": temperature,
        "top_k": min(top_k, n_choices),
        "top_p": max(top_p, _SMALLEST_FLOAT32),
        "min_p": min_p,
    }


def _check_penalties(request: Request, vocab_size: int) -> dict[str, Any]:
    penalty = checks.number("repetition_penalty", request.repetition_penalty)
    if penalty < _SMALLEST_FLOAT32:
        raise ValueError(f"repetition_penalty must be above 0, not {penalty}; 1.0 is no penalty")
    return {
        "logit_bias": _check_bias(request.logit_bias, vocab_size),
        "repetition_penalty": penalty,
        "no_repeat_ngram_size": checks.integer(
            "no_repeat_ngram_size", request.no_repeat_ngram_size
        ),
        "min_new_tokens": checks.integer("min_new_tokens", request.min_new_tokens),
    }


def _check_bias(logit_bias: object, vocab_size: int) -> list[tuple[int, float]]:
    if logit_bias is None:
        return []
    if not isinstance(logit_bias, Mapping):
        raise TypeError(f"logit_bias must be {{id: number}}, not {checks.describe(logit_bias)}")
    pairs = []
    for key, bias in logit_bias.items():
        token = checks.integer("an id in logit_bias", key, 0, vocab_size - 1)
        banned = isinstance(bias, numbers.Real) and bias == -math.inf
        pairs.append((token, -math.inf if banned else checks.number(f"logit_bias[{token}]", bias)))
    return pairs


def _check_beams(request: Request, stops: list[str]) -> tuple[int, float]:
    num_beams = checks.integer("num_beams", request.num_beams, 1, MAX_BEAMS)
    bounds = -MAX_LENGTH_PENALTY, MAX_LENGTH_PENALTY
    length_penalty = checks.number("length_penalty", request.length_penalty, *bounds)
    if num_beams == 1 and length_penalty != 1:
        raise ValueError("length_penalty ranks beams, so it needs num_beams above 1")
    conflicts = {
        "a temperature": request.temperature != 0,
        "stop": bool(stops),
        "stop_at_eos=False": not request.stop_at_eos,
    }
    for name, given in conflicts.items():
        if given and num_beams > 1:
            raise ValueError(
                f"num_beams={num_beams} cannot go with {name}: beam search looks for the "
                "likeliest texts, which end at end-of-text or at max_new_tokens"
            )
    return num_beams, length_penalty


def _check_n(request: Request, num_beams: int) -> int | None:
    if request.n is None:
        return None
    n = checks.integer("n", request.n, 1, MAX_SAMPLES)
    if n > num_beams and request.temperature == 0:
        raise ValueError(
            f"n={n} different results need a temperature, such as 1.0, or num_beams of at least {n}"
        )
    return n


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
