"""The options of generation, and their checks, which the command line runs too."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from gptkern._base import checks
from gptkern.config import Config

Seed = int | Iterable[int] | None
Stop = str | Iterable[str] | None

MAX_BEAMS = 256
MAX_SAMPLES = 65_536
MAX_LENGTH_PENALTY = 30  # a length to this power still fits a double

SMALLEST_FLOAT32 = float(np.finfo(np.float32).tiny)
_LARGEST = Config(vocab_size=2**31 - 1, context_length=2**31 - 1)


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


class Wording:
    """How errors write an option. This is Python's way."""

    no_top_k = "write top_k=None"

    def name(self, option: str) -> str:
        return option

    def given(self, option: str, value: object) -> str:
        return f"{option}={value}"


def checked_request(request: Request, wording: Wording, config: Config | None) -> Request:
    """With plain values, and `stop` as a list. Without a config, the model's bounds are left out.

    The seed is not checked, since that takes the number of prompts.
    """
    values: dict[str, Any] = {}
    for option, check in _checks(wording, config).items():
        value = getattr(request, option)
        if value is not None or getattr(Request, option) is not None:
            values[option] = check(wording.name(option), value)
    request = replace(request, **values)
    _check_sampling(request, wording)
    _check_beams(request, wording)
    return request


def _checks(wording: Wording, config: Config | None) -> dict[str, Callable[[str, Any], object]]:
    config = config or _LARGEST
    return {
        "max_new_tokens": checks.integer,
        "use_cache": checks.flag,
        "stop_at_eos": checks.flag,
        "temperature": partial(checks.number, minimum=0),
        "top_k": partial(_top_k, advice=wording.no_top_k),
        "top_p": _top_p,
        "min_p": partial(checks.number, minimum=0, maximum=1),
        "stop": _stops,
        "logit_bias": partial(_biases, vocab_size=config.vocab_size),
        "repetition_penalty": _penalty,
        "no_repeat_ngram_size": checks.integer,
        "min_new_tokens": checks.integer,
        "num_beams": partial(checks.integer, minimum=1, maximum=MAX_BEAMS),
        "length_penalty": partial(
            checks.number, minimum=-MAX_LENGTH_PENALTY, maximum=MAX_LENGTH_PENALTY
        ),
        "n": partial(checks.integer, minimum=1, maximum=MAX_SAMPLES),
        "keep": partial(checks.integer, minimum=1, maximum=config.context_length),
        "details": checks.flag,
    }


def _top_k(name: str, value: object, advice: str) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and value in (0, -1):
        raise ValueError(f"{name} must be at least 1, not {value}; to keep every token, {advice}")
    return checks.integer(name, value, 1)


def _top_p(name: str, value: object) -> float:
    if (top_p := checks.number(name, value, 0, 1)) == 0:
        raise ValueError(f"{name} must be above 0 and at most 1, not 0")
    return top_p


def _stops(name: str, value: str | Iterable[str]) -> list[str]:
    if "" in (stops := checks.texts(name, value)):
        raise ValueError(f"{name} must not hold an empty string, which would match at once")
    return stops


def _biases(name: str, value: object, vocab_size: int) -> dict[int, float]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be {{id: number}}, not {checks.describe(value)}")
    biases = {}
    for key, bias in value.items():
        token = checks.integer(f"an id in {name}", key, 0, vocab_size - 1)
        banned = isinstance(bias, numbers.Real) and bias == -math.inf
        biases[token] = -math.inf if banned else checks.number(f"{name}[{token}]", bias)
    return biases


def _penalty(name: str, value: object) -> float:
    if (penalty := checks.number(name, value)) < SMALLEST_FLOAT32:
        raise ValueError(f"{name} must be above 0, not {penalty}; 1.0 is no penalty")
    return penalty


def _check_sampling(request: Request, wording: Wording) -> None:
    if request.temperature != 0:
        return
    remedy = f"a temperature, such as {wording.given('temperature', 1.0)}"
    limits = {option: getattr(request, option) for option in ("top_k", "top_p", "min_p")}
    if given := [wording.given(*limit) for limit in limits.items() if limit[1] is not None]:
        raise ValueError(
            f"{' and '.join(given)} {'have' if given[1:] else 'has'} no effect at temperature 0, "
            f"which always takes the likeliest token; set {remedy}"
        )
    if (n := request.n or 1) > request.num_beams:
        raise ValueError(
            f"{wording.given('n', n)} asks for different results, which need {remedy}, or "
            f"{wording.name('num_beams')} of at least {n}"
        )


def _check_beams(request: Request, wording: Wording) -> None:
    name, num_beams = wording.name, request.num_beams
    if num_beams == 1 and request.length_penalty != 1:
        raise ValueError(
            f"{name('length_penalty')} ranks beams, so it needs {name('num_beams')} above 1"
        )
    conflicts = {
        f"a {name('temperature')}": request.temperature != 0,
        name("stop"): bool(request.stop),
        wording.given("stop_at_eos", False): not request.stop_at_eos,
    }
    for other, given in conflicts.items():
        if given and num_beams > 1:
            raise ValueError(
                f"{wording.given('num_beams', num_beams)} cannot go with {other}: beam search "
                "looks for the likeliest texts, which end at end-of-text or at "
                f"{name('max_new_tokens')}"
            )
