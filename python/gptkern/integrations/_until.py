"""The harness's `generate_until`: continues rows of ids up to a stop string."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._inference.codec import TextCodec
from gptkern._inference.generation.loops import start
from gptkern._inference.generation.plan import plan_decoding
from gptkern._inference.loaded import parts
from gptkern.integrations._arguments import DECODING
from gptkern.model import GPT2

_Ids: TypeAlias = NDArray[np.int32]

_TOP_K = 50  # transformers samples among this many unless told otherwise


def generate_until(
    model: GPT2, rows: Sequence[_Ids], settings: dict[str, Any], length: int
) -> list[str]:
    """`settings` are a task's, as the harness normalises them. A prompt is cut on the left."""
    n_new, total = settings.pop("max_gen_toks"), settings.pop("max_length", None)
    stops = [stop for stop in settings.pop("until") if stop]
    options = _decoding_options(settings)
    if n_new >= length:
        raise ValueError(f"max_gen_toks must be below the context of {length}, not {n_new}")
    rows = [row[n_new - length :] for row in rows]
    if total is None:
        return _continue(model, rows, n_new, stops, options)
    checks.integer("max_length", total, 1 + max(map(len, rows)), length)  # it counts the prompt
    return [
        text
        for size, group in groupby(rows, key=len)
        for text in _continue(model, list(group), total - size, stops, options)
    ]


def _decoding_options(settings: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `GPT2.generate`."""
    sampling = {
        "temperature": settings.pop("temperature", None),
        "top_k": settings.pop("top_k", _TOP_K),
        "top_p": settings.pop("top_p", None),
    }
    options = {name: settings.pop(name, None) for name in DECODING}
    options = {name: v for name, v in options.items() if v not in (None, DECODING[name])}
    if "num_beams" not in options:
        options.pop("length_penalty", None)
    if settings.pop("do_sample") and sampling["temperature"]:
        options |= {name: value for name, value in sampling.items() if value and value > 0}
    else:
        options.pop("min_p", None)  # like top_k and top_p, it cannot change the likeliest token
    if settings:
        raise ValueError(f"generate_until does not support {', '.join(settings)}")
    return options


def _continue(
    model: GPT2, rows: Sequence[_Ids], n_new: int, stops: list[str], options: dict[str, Any]
) -> list[str]:
    network, codec = parts(model)
    seeds = np.random.randint(2**31, size=len(rows)) if "temperature" in options else None
    stop = None if "num_beams" in options else stops
    request = {**options, "max_new_tokens": n_new, "seed": seeds, "stop": stop}
    plan = plan_decoding(network, codec, request, len(rows), codec.n_choices)
    # The harness decodes the new ids by themselves, with nothing before them.
    batch = start(network, codec, plan, rows, [[]] * len(rows))
    return [_trimmed(codec, one.text or "", stops) for one in batch.completions()]


def _trimmed(codec: TextCodec, text: str, stops: list[str]) -> str:
    while special := codec.tokenizer.special_in(text):
        text = text.replace(special, "")
    for stop in stops:
        text = text.partition(stop)[0]
    return text
