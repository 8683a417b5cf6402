"""A conversation as a model's ids, for a reply or for training."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np

from gptkern._base.arrays import Ids
from gptkern._base.examples import IGNORED
from gptkern._base.messages import Turn
from gptkern._inference.codec import TextCodec
from gptkern._text import templates
from gptkern._text.backend import checked_text
from gptkern._text.tiktoken_backend import any_of

_Named = tuple[tuple[str, str], ...]  # a template's variables, such as "eos_token"

# Put into a token's text, so that it is not read as that token. No valid text has half a character.
_BREAK = "\udfff"
# A trial conversation shows what a template writes around a reply. No filter changes digits.
_REPLY = "7041776"
_TRIAL = (Turn("system", "1"), Turn("user", "2"), Turn("assistant", _REPLY), Turn("user", "3"))


def our_template(codec: TextCodec, around: Sequence[str] = ()) -> str:
    """The plain one, or that of a prompt with these texts around its field."""
    edges = codec.prompt_start, [_end_of_text(codec)]
    start, end = ("".join(map(codec.token_name, ids)) for ids in edges)
    return templates.prompted(start, end, around) if around else templates.plain(start, end)


class ChatFormat:
    """By the model's own template, or else by the plain one."""

    def __init__(self, codec: TextCodec, allow_special: bool) -> None:
        self._codec = codec
        self.template = codec.tokenizer.chat_template or our_template(codec)
        self._named = tuple(codec.tokenizer._specials.named.items())
        answered, continued = _trial(self.template, self._named)
        # A model of characters has each as an added token, and some have runs of white space.
        added = {text: one for text, one in codec.backend.added.items() if text.strip()[1:]}
        used = f"{self.template}\0{answered}\0{continued}"
        own = any_of(text for text, token in added.items() if token.special or text in used)
        self._typed = re.compile(f"(?={own.pattern}).") if own and not allow_special else None
        self._after_last = answered.partition(_REPLY)[2] if _REPLY in answered else None
        # The token that ends the assistant's turns, and not only the last of them.
        self.end_id: int | None = None
        self.before_end = ""
        end = own.search(self._after_last or "") if own else None
        if end and _REPLY + end.string[: end.end()] in continued:
            self.end_id, self.before_end = added[end[0]].id, end.string[: end.start()]

    def prompt(self, turns: Sequence[Turn]) -> Ids:
        """What the next reply follows."""
        if not turns:
            raise ValueError("messages must have at least one turn")
        return self._codec.or_start(self._ids(self._text(self._as_typed(turns), opens_reply=True)))

    def example(self, turns: Sequence[Turn], context: int) -> tuple[Ids, Ids, int]:
        """Inputs and targets, and how many old turns were dropped. The last is the assistant's.

        Where the template has no token to end a reply, the target after it is end-of-text.
        """
        end = _end_of_text(self._codec) if self.end_id is None else self.end_id
        typed = self._as_typed(turns)
        kept, ids = newest(typed, lambda some: self._ids(self._through_reply(some)), context)
        whole, targets = self._through_reply(kept), np.full(len(ids), IGNORED, np.int32)
        for index, turn in enumerate(kept):
            if turn.role != "assistant" or not turn.is_learnt:
                continue
            try:
                prompt = self._text(kept[:index], opens_reply=True)
            except ValueError:
                if index:
                    raise
                continue  # the assistant greets first, and the template needs a turn before that
            said = self._through_reply(kept[: index + 1])
            if not (said.startswith(prompt) and whole.startswith(said)):
                raise ValueError(
                    "the model's chat template rewrites earlier turns when more follow, so it "
                    "does not show where a reply is"
                )
            if (first := max(n_shared(self._ids(prompt), ids), 1)) > context:
                break  # the caller cuts the row before this reply
            if stop := len(ids) if said == whole else n_shared(self._ids(said), ids):
                targets[first - 1 : stop] = [*ids[first:stop], end]
        return ids, targets, len(turns) - len(kept)

    def _through_reply(self, turns: Sequence[Turn]) -> str:
        """Up to the token that ends the last turn."""
        if self._after_last is None:
            raise ValueError("the model's chat template leaves out the assistant's turns")
        return self._text(turns).removesuffix(self._after_last) + self.before_end

    def _as_typed(self, turns: Sequence[Turn]) -> list[Turn]:
        def broken(turn: Turn) -> Turn:
            text = checked_text(turn.content)
            if self._typed:
                text = self._typed.sub(lambda start: start[0] + _BREAK, text)
            return turn if text == turn.content else turn._replace(content=text)

        return list(map(broken, turns))

    def _text(self, turns: Sequence[Turn], opens_reply: bool = False) -> str:
        return _rendered(self.template, self._named, turns, opens_reply)

    def _ids(self, text: str) -> Ids:
        first, *rest = text.split(_BREAK)
        later = (self._codec.encode_after(piece, True) for piece in rest)
        return np.concatenate([self._codec.encode(first, True), *later])


def newest(
    turns: Sequence[Turn], encode: Callable[[Sequence[Turn]], Ids], most: int, then: int = 0
) -> tuple[Sequence[Turn], Ids]:
    """The turns with their ids. If those are over `most`, the oldest go until `then` are enough.

    The system's first turns stay, as does the user's last, and the rest begins with the user's.
    """
    if len(turns) <= most and len(ids := encode(turns)) <= most:  # each takes a token at least
        return turns, ids
    n_first = next((index for index, turn in enumerate(turns) if turn.role != "system"), 0)
    starts = [at for at, turn in enumerate(turns) if turn.role == "user"][-most:] or [n_first]

    def since(start: int) -> list[Turn]:
        return [*turns[:n_first], *turns[start:]]

    def fits(start: int) -> bool:
        return len(encode(since(start))) <= (then or most)

    kept = since(starts[bisect_left(starts, True, hi=len(starts) - 1, key=fits)])
    return kept, encode(kept)


def n_shared(one: Ids, other: Ids) -> int:
    """How many ids both begin with."""
    length = min(len(one), len(other))
    return int(np.append(one[:length] != other[:length], True).argmax())


@lru_cache(8)
def _trial(template: str, named: _Named) -> tuple[str, str]:
    """Up to a reply, and on past it. A template may refuse a system's turn, or demand one."""
    text = partial(_rendered, template, named)
    with suppress(ValueError):
        return text(_TRIAL[:-1]), text(_TRIAL)
    return text(_TRIAL[1:-1]), text(_TRIAL[1:])


def _rendered(
    template: str, named: _Named, turns: Sequence[Turn], opens_reply: bool = False
) -> str:
    from gptkern._text.sandbox import render  # Jinja is slow to import

    given = {"tools": None, "documents": None, "add_generation_prompt": opens_reply}
    return render(template, [turn.message() for turn in turns], dict(named) | given)


def _end_of_text(codec: TextCodec) -> int:
    if codec.eos_id is None:
        raise ValueError("this model has no end-of-text token, with which to end a reply")
    return codec.eos_id
