"""The turns of a conversation, and their checks."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from gptkern._base import checks

MAX_TURNS = 100_000
_ROLES = {role: role for role in ("system", "user", "assistant")}
_ROLES |= {"human": "user", "gpt": "assistant"}  # ShareGPT's
_WEIGHTS = {str(kind(weight)): bool(weight) for kind in (int, float, bool) for weight in (0, 1)}
_EXAMPLE = '{"role": "user", "content": "Hello"}'

Messages: TypeAlias = Iterable[Mapping[str, Any]]


class Turn(NamedTuple):
    role: str
    content: str
    is_learnt: bool = True  # OpenAI's "weight": 0 keeps a bad reply as context, and out of the loss

    def message(self) -> dict[str, str]:
        """Of plain strings: a template could call a subclass's methods, and NumPy's write files."""
        return {"role": self.role, "content": str.__str__(self.content)}


def checked_turns(name: str, messages: object) -> list[Turn]:
    """From dicts with `role` and `content`, or with ShareGPT's `from` and `value`."""
    if isinstance(messages, Mapping):
        raise TypeError(f"{name} must be a list of turns, such as [{_EXAMPLE}], not just one")
    listed = checks.items(name, messages, f"a list of turns, such as [{_EXAMPLE}]")
    if len(listed) > MAX_TURNS:
        raise ValueError(f"{name} has more than {MAX_TURNS:,} turns; split it")
    return [_turn(f"{name}[{index}]", message) for index, message in enumerate(listed)]


def _turn(name: str, message: object) -> Turn:
    if not isinstance(message, Mapping):
        raise TypeError(f"{name} must be such as {_EXAMPLE}, not {checks.describe(message)}")
    keys = ("role", "content") if message.get("from") is None else ("from", "value")
    role, content = map(message.get, keys)
    if not isinstance(role, str) or role not in _ROLES:
        raise ValueError(
            f"the role of {name} must be system, user or assistant, not {checks.describe(role)}"
        )
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        parts = [part.get("text") for part in content]  # as OpenAI's interface has it
        content = "".join(parts) if all(isinstance(part, str) for part in parts) else content
    if (weight := message.get("weight")) is not None and str(weight) not in _WEIGHTS:
        raise ValueError(f"the weight of {name} must be 0 or 1, not {checks.describe(weight)}")
    text = checks.text(f"the {keys[1]} of {name}", content)
    return Turn(_ROLES[role], text, weight is None or _WEIGHTS[str(weight)])
