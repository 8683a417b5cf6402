"""One call's generation in the engine, and its tokens as text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from numpy.typing import ArrayLike

from gptkern import _engine
from gptkern._inference.codec import TextCodec
from gptkern._inference.generation.continuation import Continuation
from gptkern._inference.generation.plan import DecodingPlan
from gptkern._inference.network import Network

FinishReason: TypeAlias = Literal["eos", "stop", "length"]


@dataclass(frozen=True)
class Completion:
    """What was generated after one prompt.

    Attributes:
        text: The new text. From `generate_ids`, None if the model has no text for these ids.
        ids: The tokens that make it up. End-of-text and a stop string are not among them, but a
            token in which the text ends and a stop string begins is.
        logprobs: Each token's log-probability in nats: the model's own, before any option.
        finish_reason: "eos" at end-of-text, "stop" at a stop string, "length" at `max_new_tokens`.
    """

    text: str | None
    ids: list[int]
    logprobs: list[float]
    finish_reason: FinishReason


class Batch:
    """The prompts of one call, being continued. Results come in their order, `n` for each."""

    def __init__(
        self,
        network: Network,
        codec: TextCodec,
        plan: DecodingPlan,
        prompts: Sequence[_engine.Session],
        prompt_ids: Sequence[ArrayLike],
    ) -> None:
        # The network is kept for its hooks, which the engine does not keep alive.
        self._network, self._codec, self._plan = network, codec, plan
        self._prompts = tuple(prompts)
        self._before = [ids for ids in prompt_ids for _ in range(plan.request["n"] or 1)]
        self._stopped: set[int] = set()
        self._generation: _engine.Generation | None = None
        if not plan.searches_beams:
            self._generation = network.engine.generate(
                self._prompts, plan.seeds, plan.engine_options
            )

    def tokens(self) -> list[tuple[list[int], list[float], FinishReason]]:
        """Runs to the end without the tokenizer."""
        if self._generation is not None:
            return self._generation.finish()
        options, request = self._plan.engine_options, self._plan.request
        return self._network.engine.beam_search(
            self._prompts, options, request["num_beams"], request["length_penalty"]
        )

    def pieces(self) -> Iterator[tuple[int, list[int], str]]:
        """Which result, its next token if there is one, and the text that is now certain."""
        assert self._generation is not None, "beams do not stream"
        tokenizer, stops = self._codec.tokenizer, list(self._plan.request["stop"] or ())
        texts = [Continuation(tokenizer, before, stops) for before in self._before]
        while not self._generation.done:
            for row, token in self._generation.advance():
                yield row, [token], texts[row].add(token)
                if texts[row].stopped:
                    self._generation.stop(row)
        for row, text in enumerate(texts):
            yield row, [], text.finish()
        self._stopped = {row for row, text in enumerate(texts) if text.stopped}

    def completions(self) -> list[Completion]:
        """Runs to the end."""
        pieces: list[list[str]] = [[] for _ in self._before]
        for row, _, piece in self.pieces() if self._plan.request["stop"] else ():
            pieces[row].append(piece)
        results = []
        for row, (ids, logprobs, reason) in enumerate(self.tokens()):
            before = self._before[row]
            if row in self._stopped:
                text, reason = "".join(pieces[row]), "stop"
                while ids and self._codec.continuation(before, ids[:-1]).startswith(text):
                    ids.pop()
            else:
                text = self._codec.continuation(before, ids)
            results.append(Completion(text, ids, logprobs[: len(ids)], reason))
        return results

    def finish_reason(self, row: int) -> FinishReason:
        """Once `pieces` has run to its end."""
        return "stop" if row in self._stopped else self.tokens()[row][2]

    def leave_cache_to(self, session: _engine.Session) -> None:
        """So that what was generated need not run again when the session goes on."""
        if self._generation is not None:
            session.take_cache(self._generation)
