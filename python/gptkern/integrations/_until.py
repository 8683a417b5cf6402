"""The harness's `generate_until`: continues rows of ids up to a stop string."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._runtime.loaded import parts
from gptkern._text.codec import TextCodec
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
    """Only a prompt of text can stop early at a string, so a row goes as text where it can."""
    codec = parts(model)[1]
    seeds = np.random.randint(2**31, size=len(rows)) if "temperature" in options else None
    prompts = [None if "num_beams" in options else _as_text(codec, row) for row in rows]
    as_text = [index for index, prompt in enumerate(prompts) if prompt is not None]
    as_ids = [index for index, prompt in enumerate(prompts) if prompt is None]

    def options_for(indices: list[int]) -> dict[str, Any]:
        return options if seeds is None else options | {"seed": seeds[indices].tolist()}

    texts = model.generate(
        [prompt for prompt in prompts if prompt is not None],
        n_new,
        stop=stops if stops and as_text else None,
        allow_special=True,
        **options_for(as_text),
    )
    for ids in model.generate_ids([rows[index] for index in as_ids], n_new, **options_for(as_ids)):
        texts.append(model.tokenizer.decode([id_ for id_ in ids if id_ < codec.n_choices]))
    found = dict(zip(as_text + as_ids, texts, strict=True))
    return [_trimmed(codec, found[index], stops) for index in range(len(rows))]


def _as_text(codec: TextCodec, row: _Ids) -> str | None:
    """A text that gives these ids, and whose continuation reads as it would on its own."""
    tokenizer = codec.tokenizer
    if any(
        tokenizer.decode([id_]) != tokenizer.token_bytes(id_).decode(errors="replace")
        for id_ in set(row[-32:].tolist())
    ):
        return None  # this tokenizer drops the space that begins a text
    text = tokenizer.decode(row)
    return text if codec.encode_prompt(text, True).tolist() == row.tolist() else None


def _trimmed(codec: TextCodec, text: str, stops: list[str]) -> str:
    while special := codec.special_in(text):
        text = text.replace(special, "")
    for stop in stops:
        text = text.partition(stop)[0]
    return text
