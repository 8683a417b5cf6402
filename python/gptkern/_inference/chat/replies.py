"""A model's replies: to given messages, or in a conversation that keeps one session."""

import copy
import dataclasses
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from typing_extensions import Unpack

from gptkern._base import checks
from gptkern._base.arrays import Ids
from gptkern._base.messages import Turn, checked_turns
from gptkern._base.notes import note
from gptkern._base.options import takes
from gptkern._base.turns import Turns
from gptkern._inference.chat.format import ChatFormat, n_shared, newest
from gptkern._inference.codec import TextCodec
from gptkern._inference.generation import loops
from gptkern._inference.generation.batch import Completion, FinishReason
from gptkern._inference.generation.plan import plan_decoding
from gptkern._inference.generation.prompts import note_special
from gptkern._inference.generation.session import new_session
from gptkern._inference.network import Network
from gptkern._inference.options import MAX_REPLY_TOKENS, Continuing, TextDecoding


class _Speaker:
    """A model in the assistant's role."""

    def __init__(self, network: Network, codec: TextCodec, allow_special: bool) -> None:
        network.require_language_head("chat")
        self.format, self.codec = ChatFormat(codec, allow_special), copy.copy(codec)
        if (end := self.format.end_id) is not None and end not in codec.end_ids:
            self.codec.end_ids = (*codec.end_ids, end)
        self._context, self._allow_special = network.config.context_length, allow_special
        if not codec.tokenizer.chat_template:
            note(
                "this model has no chat template, so it has probably not learnt to reply, and "
                "gets the turns as plain text; `gptkern train` teaches it from conversations"
            )

    def heard(self, turns: list[Turn]) -> list[Turn]:
        note_special(self.codec, (turn.content for turn in turns), self._allow_special)
        return turns

    def fitted(
        self, turns: Sequence[Turn], max_new_tokens: int, share: float = 1
    ) -> tuple[Sequence[Turn], Ids]:
        """Leaves room for the reply. If turns must go, the rest take this share of what is left."""
        room = self._context - min(
            checks.integer("max_new_tokens", max_new_tokens), self._context // 2
        )
        return newest(turns, self.format.prompt, room, int(share * room))

    def gap_after(self, prompt: Ids) -> str:
        """What joins a reply to a prompt that ends in no white space is no part of the reply."""
        return "" if self.codec.backend.token_bytes[prompt[-1]][-1:].isspace() else " "

    def finished(self, prompt: Ids, made: Completion, details: bool) -> Any:
        text = (made.text or "").lstrip(self.gap_after(prompt))
        return dataclasses.replace(made, text=text) if details else text


def chat(network: Network, codec: TextCodec, messages: object, options: Mapping[str, Any]) -> Any:
    speaker = _Speaker(network, codec, options["allow_special"])
    turns = speaker.heard(checked_turns("messages", messages))
    kept, prompt = speaker.fitted(turns, options["max_new_tokens"])
    if dropped := len(turns) - len(kept):
        note(
            f"{dropped:,} of the {len(turns):,} turns, the oldest, were left out to fit the context"
        )
    plan = plan_decoding(network, speaker.codec, options, 1, codec.n_choices)
    made = loops.start(network, speaker.codec, plan, [prompt], [prompt]).completions()
    replies = [speaker.finished(prompt, one, options["details"]) for one in made]
    return replies[0] if options["n"] is None else replies


def prompt_ids(codec: TextCodec, messages: object, allow_special: bool) -> list[int]:
    prompt = ChatFormat(codec, allow_special).prompt(checked_turns("messages", messages))
    ids: list[int] = prompt.tolist()
    return ids


class Conversation:
    """Turns with a model, of which only the new ones are run. Make one with `model.conversation`.

    When the context is full, it forgets the older half of its turns, and so keeps its speed.
    """

    def __init__(
        self,
        network: Network | None = None,
        codec: TextCodec | None = None,
        messages: Iterable[object] = (),
        options: Mapping[str, Any] = {},
        /,
    ) -> None:
        if not isinstance(network, Network) or codec is None:
            raise TypeError("use model.conversation")
        self._speaker = _Speaker(network, codec, options["allow_special"])
        self._turns = self._speaker.heard(checked_turns("messages", messages))
        keep = options["keep"] or -(-network.config.context_length // 2)
        self._session = new_session(network, self._speaker.codec, (), {"keep": keep})
        self._has_forgotten = False
        self._callers = Turns()

    def __repr__(self) -> str:
        return f"<gptkern.Conversation of {len(self._turns):,} turns>"

    @property
    def messages(self) -> list[dict[str, str]]:
        """A copy of the turns that it has not forgotten."""
        return [turn.message() for turn in self._turns]

    @takes(Continuing)
    def generate(
        self, text: str, max_new_tokens: int = MAX_REPLY_TOKENS, **options: Unpack[Continuing]
    ) -> Any:
        """Adds the user's turn, and returns the reply, which it adds too."""
        with self._callers.lock:
            turns, prompt = self._feed(text, max_new_tokens)
            detailed: Continuing = {**options, "details": True}
            made = self._session.generate(max_new_tokens, **detailed)
            one = made if options["n"] is None else made[0]
            self._turns = [*turns, self._turn(self._speaker.finished(prompt, one, False))]
        reply = self._speaker.finished(prompt, one, options["details"])
        return reply if options["n"] is None else [reply]

    @takes(TextDecoding)
    def stream(
        self, text: str, max_new_tokens: int = MAX_REPLY_TOKENS, **options: Unpack[TextDecoding]
    ) -> Generator[str, None, FinishReason]:
        """`generate` in pieces. If it is left early, the reply is the pieces given so far.

        The generator's return value is the `finish_reason`.
        """
        with self._callers.lock:
            turns, prompt = self._feed(text, max_new_tokens)
            pieces = self._session.stream(max_new_tokens, **options)
            self._turns = [*turns, self._turn("")]
            return self._recorded(pieces, self._turns, self._speaker.gap_after(prompt))

    def _feed(self, text: str, max_new_tokens: int) -> tuple[Sequence[Turn], Ids]:
        """The template decides the ids, so the session goes back to where its own differ."""
        turns = [*self._turns, *self._speaker.heard([Turn("user", checks.text("text", text))])]
        kept, prompt = self._speaker.fitted(turns, max_new_tokens, share=0.5)
        if len(kept) < len(turns) and not self._has_forgotten:
            self._has_forgotten = True
            note("the context is full, so from here on the model forgets the oldest turns")
        held = np.array(self._session.ids, np.int32)
        shared = n_shared(held, prompt)
        self._session.rewind(len(held) - shared)
        self._session.feed(prompt[shared:])
        return kept, prompt

    def _recorded(
        self, pieces: Generator[str, None, FinishReason], turns: list[Turn], gap: str
    ) -> Generator[str, None, FinishReason]:
        reply = ""
        while True:
            try:
                piece = next(pieces).lstrip("" if reply else gap)
            except StopIteration as end:
                reason: FinishReason = end.value
                return reason
            if piece:
                reply += piece
                turns[-1] = self._turn(reply)
                yield piece

    def _turn(self, reply: str) -> Turn:
        """Without what the template will add again."""
        return Turn("assistant", reply.removesuffix(self._speaker.format.before_end))
