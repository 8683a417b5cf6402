"""A sequence that keeps its keys and values from one call to the next."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Unpack

from gptkern import _engine
from gptkern._base import checks
from gptkern._base.options import takes
from gptkern._base.turns import Turns
from gptkern._inference.codec import TextCodec
from gptkern._inference.generation.batch import Batch, FinishReason
from gptkern._inference.generation.plan import plan_decoding
from gptkern._inference.generation.prompts import encode_prompts
from gptkern._inference.network import Network
from gptkern._inference.options import MAX_NEW_TOKENS, Continuing, Prompting, TextDecoding
from gptkern._inference.rows import end_to_end

_NO_IDS = np.empty(0, np.int32)


class Session:
    """Token ids, and all that the model has computed for them. Make one with `model.session`.

    Its logits are those of a whole pass over its ids, however they came about. A call that fails
    or is interrupted leaves it as it was. Calls from several threads take turns.
    """

    def __init__(
        self,
        network: Network | None = None,
        codec: TextCodec | None = None,
        state: _engine.Session | None = None,
        allow_special: bool = False,
        /,
    ) -> None:
        if not isinstance(network, Network) or codec is None or state is None:
            raise TypeError("use model.session")
        self._network, self._codec, self._state = network, codec, state
        self._allow_special = allow_special
        self._changes = 0  # by which a stream knows that it is out of date
        self._turns = Turns()

    def __repr__(self) -> str:
        return f"<gptkern.Session of {self._state.size():,} tokens>"

    def __copy__(self) -> Session:
        return self.fork()

    def __deepcopy__(self, _: object) -> Session:
        return self.fork()

    @property
    def ids(self) -> tuple[int, ...]:
        """All the ids that it holds, also those that have left the model's window.

        It waits for no other thread, so it may include those of a feed that is still running.
        """
        return tuple(self._state.ids())

    @property
    def logits(self) -> NDArray[np.float32]:
        """(vocab,): the model's prediction after the last id."""
        return self.feed(_NO_IDS)

    def feed(
        self, text_or_ids: str | ArrayLike, *, allow_special: bool | None = None
    ) -> NDArray[np.float32]:
        """Appends a text, an id or a row of ids, and returns the new logits.

        A text is split into tokens by itself, so cut texts before a space, not after it.
        `allow_special` is the session's own unless given.
        """
        with self._turns.lock:
            row = self._row("text_or_ids", text_or_ids, allow_special)
            logits: NDArray[np.float32] = _feed(self._network, [self], [row])[0]
        return logits

    def rewind(self, n: int) -> None:
        """Drops the last `n` ids."""
        with self._turns.lock:
            n, size = checks.integer("n", n), self._state.size()
            if n > size:
                raise ValueError(f"cannot rewind {n:,} ids: the session holds only {size:,}")
            self._changes += n > 0
            self._state.truncate(size - n)

    def fork(self) -> Session:
        """An independent session with the same past, whose memory the two share."""
        with self._turns.lock:
            return Session(self._network, self._codec, self._state.fork(), self._allow_special)

    @takes(Continuing)
    def generate(self, max_new_tokens: int = MAX_NEW_TOKENS, **options: Unpack[Continuing]) -> Any:
        """Continues it as `GPT2.generate` would, and keeps the new text's tokens."""
        with self._turns.lock:
            changes, size, previous = self._changes, self._state.size(), self._last_id()
            if (options["n"] or 1) > 1:
                raise ValueError("a session can keep only one result; for several, fork it first")
            batch = self._start(max_new_tokens, options)
            if options["num_beams"] > 1:
                self.feed(_NO_IDS)  # beams leave no cache, so it fills its own
            (completion,) = batch.completions()
            kept = self._ids_for(completion.text or "", previous, completion.ids)
            self._require_unchanged(changes)  # a signal handler runs within this turn
            try:
                self._replace_end(size, kept)
                batch.leave_cache_to(self._state)
            except BaseException:
                self._state.truncate(size)
                raise
        result = completion if options["details"] else completion.text
        return result if options["n"] is None else [result]

    @takes(TextDecoding)
    def stream(
        self, max_new_tokens: int = MAX_NEW_TOKENS, **options: Unpack[TextDecoding]
    ) -> Generator[str, None, FinishReason]:
        """`generate` in pieces. If it is left early, the session keeps the pieces given so far.

        The generator's return value is the `finish_reason`.
        """
        with self._turns.lock:
            batch = self._start(max_new_tokens, options)
            return self._in_turns(batch, self._pieces(batch, self._changes))

    def _row(self, name: str, given: object, allow_special: bool | None) -> NDArray[np.int32]:
        special = self._allow_special
        if allow_special is not None:
            special = checks.flag("allow_special", allow_special)
        if isinstance(given, str):
            following = self._state.size() > 0
            (row,) = encode_prompts(self._codec, [given], special, following=following)
            return row if given else _NO_IDS  # a start token waits for the text that it begins
        row = checks.token_ids(name, given, self._network.config.vocab_size)
        if row.ndim > 1:
            raise ValueError(f"{name} must be a text or one row of ids, not of shape {row.shape}")
        return row.ravel()

    def _start(self, max_new_tokens: int, options: Mapping[str, object]) -> Batch:
        network, codec = self._network, self._codec
        options = {**options, "max_new_tokens": max_new_tokens}
        plan = plan_decoding(network, codec, options, 1, codec.n_choices, keep_cache=True)
        if not (previous := self._last_id()):
            raise ValueError("an empty session has nothing to continue; feed it first")
        return Batch(network, codec, plan, [self._state], [previous])

    def _last_id(self) -> list[int]:
        return self._state.ids(self._state.size() - 1)

    def _in_turns(self, batch: Batch, pieces: Iterator[str]) -> Generator[str, None, FinishReason]:
        """A turn for each piece, since a stream may be left between two for good."""
        try:
            while True:
                with self._turns.lock:
                    piece = next(pieces, None)
                if piece is None:
                    return batch.finish_reason(0)
                yield piece
        finally:
            # This may run long after the stream was left, so it must change no id. Nor may it wait
            # for the session: the garbage collector runs it in any thread, even within a hook.
            if (lock := self._turns.lock).acquire(blocking=False):
                try:
                    batch.leave_cache_to(self._state)
                finally:
                    lock.release()

    def _pieces(self, batch: Batch, changes: int) -> Iterator[str]:
        # The session's first `size` ids are final. `ids` have come since, and have given `text`,
        # which is less than they spell while a stop string or a character may be unfinished.
        size, previous, text = self._state.size(), self._last_id(), ""
        ids: list[int] = []
        for _, token, piece in batch.pieces():
            self._require_unchanged(changes)
            ids += token
            text += piece
            whole = self._codec.continuation(previous, ids) == text
            if ids and (whole or piece):
                changes += 1
                self._replace_end(size, self._ids_for(text, previous, ids))
            if ids and whole:
                size, previous, text, ids = size + len(ids), ids[-1:], "", []
            if piece:
                yield piece

    def _require_unchanged(self, changes: int) -> None:
        if self._changes != changes:
            raise RuntimeError(
                "the session has changed since this generation was started; to go on in two ways "
                "at once, fork it"
            )

    def _ids_for(self, text: str, previous: list[int], ids: list[int]) -> list[int]:
        """Spells `text` after `previous`, with as many of `ids` as fit it."""
        count = len(ids)
        while not text.startswith(spelled := self._codec.continuation(previous, ids[:count])):
            count -= 1
        # A stop string may begin inside a token, whose first part needs tokens of its own.
        rest = self._codec.encode_cut([*previous, *ids[:count]], text[len(spelled) :])
        return [*ids[:count], *rest]

    def _replace_end(self, size: int, ids: list[int]) -> None:
        self._changes += 1
        self._state.truncate(size)
        self._state.append(np.array(ids, np.int32))


def new_session(network: Network, codec: TextCodec, prompt: object, options: Prompting) -> Session:
    network.require_language_head("run a session")
    length = network.config.context_length
    keep = checks.integer("keep", options.get("keep") or length, 1, length)
    state = network.engine.session(_NO_IDS, keep)
    session = Session(network, codec, state, options.get("allow_special", False))
    if len(row := session._row("prompt", prompt, None)):
        _feed(network, [session], [row])
    return session


def feed_sessions(
    network: Network,
    sessions: Iterable[Session],
    rows: Iterable[str | ArrayLike],
    allow_special: bool | None,
) -> NDArray[np.float32]:
    sessions = checks.items("sessions", sessions, "a list")
    rows = checks.items("rows", rows, "a list")
    first_place: dict[int, int] = {}
    for index, session in enumerate(sessions):
        checks.instance(f"sessions[{index}]", session, Session)
        if session._network is not network:
            raise ValueError(
                f"sessions[{index}] belongs to another model, or to a view with other hooks"
            )
        if (first := first_place.setdefault(id(session), index)) != index:
            raise ValueError(
                f"sessions[{first}] and sessions[{index}] are the same session, which cannot be "
                "fed twice at once; fork it"
            )
    if len(rows) != len(sessions):
        raise ValueError(f"there are {len(sessions)} sessions but {len(rows)} rows")
    with ExitStack() as held:
        for session in sorted(sessions, key=id):  # in one order, so that no two calls deadlock
            held.enter_context(session._turns.lock)
        checked = [
            session._row(f"rows[{index}]", row, allow_special)
            for index, (session, row) in enumerate(zip(sessions, rows, strict=True))
        ]
        return _feed(network, sessions, checked)


def _feed(
    network: Network, sessions: Sequence[Session], rows: Sequence[NDArray[np.int32]]
) -> NDArray[np.float32]:
    states = tuple(session._state for session in sessions)
    sizes = [state.size() for state in states]
    if not all(size or len(row) for size, row in zip(sizes, rows, strict=True)):
        raise ValueError("an empty session has no logits; feed it at least one token")
    out = np.empty((len(states), network.config.vocab_size), np.float32)
    try:
        network.engine.feed(states, *end_to_end(rows), out)
        for session, row in zip(sessions, rows, strict=True):
            session._changes += len(row) > 0
    except BaseException:
        # The engine undoes its own failures, but Ctrl-C may be noticed only once it has returned.
        for state, size in zip(states, sizes, strict=True):
            state.truncate(size)
        raise
    return out
