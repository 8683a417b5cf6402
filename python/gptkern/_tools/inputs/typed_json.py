"""JSON whose numbers keep their spelling, so that item 1.10 does not come back as 1.1."""

import json
import math

MAX_DEPTH = 100


class Number(str):
    """A JSON number as it was written."""


# NaN and Infinity are not JSON, but Python programs write them for a missing value.
_DECODER = json.JSONDecoder(parse_float=Number, parse_int=Number, parse_constant=lambda _: None)
_TOO_DEEP = f"JSON is nested more than {MAX_DEPTH} levels deep"


def loads(text: str) -> object:
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise ValueError(f"not valid JSON ({cause} at character {error.pos + 1})") from None


def dumps(value: object, *, ensure_ascii: bool = False, depth: int = 0) -> str:
    """One line of strict JSON: a float that is not finite becomes null."""
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)

    def inner(item: object) -> str:
        return dumps(item, ensure_ascii=ensure_ascii, depth=depth + 1)

    if isinstance(value, Number):
        return str(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inner(key)}: {inner(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inner, value)) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return "null"
    return json.dumps(value, ensure_ascii=ensure_ascii, default=str)
