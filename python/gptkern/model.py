"""The model as users see it. Each method hands its work to the module that does it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Unpack

from gptkern._base import checks
from gptkern._base.messages import Messages
from gptkern._base.options import among, takes
from gptkern._base.paths import DEFAULT_MODEL, Source
from gptkern._checkpoints.loading import open_checkpoint, open_state_dict
from gptkern._checkpoints.options import Architecture, Loading, Tokenizing
from gptkern._checkpoints.untrained import untrained
from gptkern._inference import loaded
from gptkern._inference.chat import replies
from gptkern._inference.chat.replies import Conversation
from gptkern._inference.generation import loops, prediction
from gptkern._inference.generation.prediction import Candidate
from gptkern._inference.generation.session import Session, feed_sessions, new_session
from gptkern._inference.hooks import Hook
from gptkern._inference.inspection import activations, embeddings, gradients, trace
from gptkern._inference.inspection.trace import Trace
from gptkern._inference.loaded import LoadedModel
from gptkern._inference.options import (
    MAX_NEW_TOKENS,
    MAX_REPLY_TOKENS,
    Beams,
    Decoding,
    Generating,
    Placement,
    Prompting,
    Results,
    Scoring,
    Special,
    Stride,
    TextDecoding,
    Totalling,
    Window,
    WordScoring,
)
from gptkern._inference.scoring.cloze import cloze
from gptkern._inference.scoring.likelihood import loglikelihood
from gptkern._inference.scoring.next_words import next_words
from gptkern._inference.scoring.perplexity import Perplexity, perplexities
from gptkern._inference.scoring.score import Score, score_ids, score_texts
from gptkern._inference.scoring.words import Word, word_surprisal
from gptkern._inference.weights import read_weights, with_replaced_weights
from gptkern.config import Config

__all__ = ["GPT2"]


class _FromPretrained(Loading, Placement):
    pass


class _Random(Tokenizing, Placement):
    pass


class _FromStateDict(Architecture, _Random):
    pass


class _Stream(TextDecoding, Prompting):
    pass


class _Generate(_Stream, Beams):
    """Without `Results`, which the overloads name."""


class _GenerateIds(Decoding, Window, Beams, Results):
    pass


class _Score(Scoring, Special):
    pass


class GPT2(LoadedModel):
    """A GPT-2, ready to run. Make one with `from_pretrained`, `from_state_dict` or `random`.

    Methods that take text read "<|endoftext|>" in it as that token only with `allow_special=True`.
    """

    @classmethod
    @takes(_FromPretrained)
    def from_pretrained(
        cls, source: Source = DEFAULT_MODEL, **options: Unpack[_FromPretrained]
    ) -> GPT2:
        """Loads a hub model, a folder or a file. An adapter finds its own base model."""
        return cls(open_checkpoint(source, **among(Loading, options)), options)

    @classmethod
    @takes(_FromStateDict)
    def from_state_dict(
        cls,
        mapping: Mapping[str, Any],
        *,
        config: Config | None = None,
        **options: Unpack[_FromStateDict],
    ) -> GPT2:
        """Copies NumPy arrays or PyTorch tensors. A `config` states what their shapes cannot."""
        return cls(open_state_dict(mapping, config, options, options["tokenizer"]), options)

    @classmethod
    @takes(_Random)
    def random(cls, config: Config, *, seed: int = 0, **options: Unpack[_Random]) -> GPT2:
        """An untrained model, initialised as GPT-2 was."""
        return cls(untrained(config, seed, options["tokenizer"]), options)

    def save(self, folder: Source, *, overwrite: bool = False) -> Path:
        """Writes the folder that `gptkern.convert` would, and returns its path. Needs float32."""
        return loaded.save(self, folder, overwrite)

    def weights(self, names: str | Iterable[str] = "*") -> dict[str, NDArray[np.float32]]:
        """Copies of the weights whose names match a pattern, such as "h.5.mlp.*"."""
        return read_weights(self, names)

    def with_weights(self, weights: Mapping[str, ArrayLike]) -> GPT2:
        """A model with copies of {name: array}, which shares all else with this one."""
        return with_replaced_weights(self, weights)

    def __repr__(self) -> str:
        size = f"{self.config.num_parameters:,} parameters"
        return f"<gptkern.GPT2 of {size}, {self.dtype} on {self.device}>"

    def __call__(self, ids: ArrayLike) -> NDArray[np.float32]:
        """Logits: (batch, tokens) gives (batch, tokens, vocab), and (tokens,) (tokens, vocab)."""
        return prediction.logits(self._network, ids)

    @overload
    def generate(  # type: ignore[overload-overlap]
        self,
        prompt: str | Iterable[str],
        max_new_tokens: int = ...,
        *,
        n: int,
        details: bool = ...,
        **options: Unpack[_Generate],
    ) -> list[Any]: ...
    @overload
    def generate(
        self,
        prompt: str | Iterable[str],
        max_new_tokens: int = ...,
        *,
        n: int | None = ...,
        details: Literal[True],
        **options: Unpack[_Generate],
    ) -> Any: ...
    @overload
    def generate(  # type: ignore[overload-overlap]
        self, prompt: str, max_new_tokens: int = ..., **options: Unpack[Generating]
    ) -> str: ...
    @overload
    def generate(
        self, prompt: Iterable[str], max_new_tokens: int = ..., **options: Unpack[Generating]
    ) -> list[str]: ...
    @takes(Generating)
    def generate(
        self, prompt: str | Iterable[str], max_new_tokens: int = MAX_NEW_TOKENS, **options: Any
    ) -> Any:
        """Continues a prompt, or each of a list, and returns only what is new.

        `temperature`, `top_k`, `top_p` and `min_p` apply in that order, after the bias and the
        penalties. `seed` is one integer for every prompt, or one for each.
        """
        request = {**options, "max_new_tokens": max_new_tokens}
        return loops.generate_texts(self._network, self._codec, prompt, request)

    @takes(_Stream)
    def stream(
        self, prompt: str, max_new_tokens: int = MAX_NEW_TOKENS, **options: Unpack[_Stream]
    ) -> Iterator[str]:
        """What `generate` returns, in pieces of whole characters as they are made."""
        request = {**options, "max_new_tokens": max_new_tokens}
        return loops.stream(self._network, self._codec, prompt, request)

    @takes(_GenerateIds)
    def generate_ids(
        self,
        rows: Iterable[ArrayLike],
        max_new_tokens: int = MAX_NEW_TOKENS,
        **options: Unpack[_GenerateIds],
    ) -> list[Any]:
        """`generate` for rows of ids, of any lengths. A result is a list of the new ids."""
        request = {**options, "max_new_tokens": max_new_tokens}
        return loops.generate_ids(self._network, self._codec, rows, request)

    @takes(Generating)
    def chat(
        self,
        messages: Messages,
        max_new_tokens: int = MAX_REPLY_TOKENS,
        **options: Unpack[Generating],
    ) -> Any:
        """The reply to turns such as {"role": "user", "content": "Hello"}, as `generate` gives it.

        The oldest turns are left out where the context would have no room for it.
        """
        request = {**options, "max_new_tokens": max_new_tokens}
        return replies.chat(self._network, self._codec, messages, request)

    @takes(Special)
    def chat_ids(self, messages: Messages, **options: Unpack[Special]) -> list[int]:
        """The ids that a reply follows: all the turns, as the chat template writes them."""
        return replies.prompt_ids(self._codec, messages, options["allow_special"])

    @takes(Prompting)
    def conversation(self, messages: Messages = (), **options: Unpack[Prompting]) -> Conversation:
        """For a turn at a time, after any `messages`. `keep` is half the context unless given."""
        return Conversation(self._network, self._codec, messages, options)

    @takes(Prompting)
    def session(self, prompt: str | ArrayLike = (), **options: Unpack[Prompting]) -> Session:
        """A text or ids that can be fed, rewound and forked without running its past again.

        Its first text gets a start token as in `generate`.
        """
        return new_session(self._network, self._codec, prompt, options)

    def feed(
        self,
        sessions: Iterable[Session],
        rows: Iterable[str | ArrayLike],
        *,
        allow_special: bool | None = None,
    ) -> NDArray[np.float32]:
        """Feeds each session its text or ids, all in one pass. Returns (sessions, vocab) logits."""
        return feed_sessions(self._network, sessions, rows, allow_special)

    def next_tokens(
        self, prompt: str, k: int = 16, *, allow_special: bool = False
    ) -> list[Candidate]:
        """The `k` likeliest next tokens, likeliest first."""
        return prediction.next_tokens(self._network, self._codec, prompt, k, allow_special)

    @overload
    def score(self, text: str, **options: Unpack[_Score]) -> Score: ...  # type: ignore[overload-overlap]
    @overload
    def score(self, text: Iterable[str], **options: Unpack[_Score]) -> list[Score]: ...
    @takes(_Score)
    def score(self, text: str | Iterable[str], **options: Unpack[_Score]) -> Score | list[Score]:
        """Scores each token of a text, or of each of a list."""
        scores = score_texts(self._network, self._codec, checks.texts("text", text), **options)
        return scores[0] if isinstance(text, str) else scores

    @takes(Stride)
    def score_ids(self, rows: Iterable[ArrayLike], **options: Unpack[Stride]) -> list[Score]:
        """`score` for rows of ids, of any lengths. A row's first id is context only."""
        return score_ids(self._network, self._codec, rows, **options)

    @overload
    def perplexity(self, text: str, **options: Unpack[Totalling]) -> Perplexity: ...  # type: ignore[overload-overlap]
    @overload
    def perplexity(self, text: Iterable[str], **options: Unpack[Totalling]) -> list[Perplexity]: ...
    @takes(Totalling)
    def perplexity(
        self, text: str | Iterable[str], **options: Unpack[Totalling]
    ) -> Perplexity | list[Perplexity]:
        """Only the totals of `score`, in four bytes of memory for each token."""
        totals = perplexities(self._network, self._codec, checks.texts("text", text), options)
        return totals[0] if isinstance(text, str) else totals

    @overload
    def word_surprisal(self, text: str, **options: Unpack[WordScoring]) -> list[Word]: ...  # type: ignore[overload-overlap]
    @overload
    def word_surprisal(
        self, text: Iterable[str | tuple[str, ...]], **options: Unpack[WordScoring]
    ) -> list[list[Word]]: ...
    @takes(WordScoring)
    def word_surprisal(
        self, text: str | Iterable[str | tuple[str, ...]], **options: Unpack[WordScoring]
    ) -> list[Word] | list[list[Word]]:
        """The surprisal of each word of a text, or of each of a list, in bits.

        White space parts the words. In a list, a text may instead be a tuple of its words, each
        with the space before it if it has one.
        """
        one = isinstance(text, str)
        texts = [text] if one else checks.items("text", text, "a string or a list of them")
        words = word_surprisal(self._network, self._codec, texts, options)
        return words[0] if one else words

    def cloze(self, pairs: Iterable[tuple[str, str]], *, log: bool = False) -> list[float]:
        """For each (context, word), the probability that this word and no longer one comes next.

        With `log`, its natural logarithm.
        """
        return cloze(self._network, self._codec, pairs, checks.flag("log", log))

    def next_words(self, context: str, k: int = 10) -> list[tuple[str, float]]:
        """The `k` likeliest words of letters and digits, with the probabilities of `cloze`."""
        return next_words(self._network, self._codec, context, k)

    def loglikelihood(
        self, pairs: Iterable[tuple[str, str]], *, allow_special: bool = False
    ) -> list[tuple[float, bool]]:
        """For each (context, continuation): its log-probability in nats, and if it is greedy."""
        return loglikelihood(self._network, self._codec, pairs, allow_special)

    def classify(
        self, texts: str | Iterable[str], *, pad_to: int | None = None, allow_special: bool = False
    ) -> NDArray[np.float32]:
        """A class head's probabilities at the last position: (texts, classes).

        Texts are trimmed and cut as they were in training, and get the tokens that the tokenizer
        adds. `pad_to` cuts each to that many tokens, or pads it with end-of-text.
        """
        checked, model = checks.texts("texts", texts), self._without_weights
        return prediction.classify(self._network, model, checked, pad_to, allow_special)

    def inspect(self, ids: ArrayLike) -> Trace:
        """The hidden states and attention weights of one row of ids."""
        return trace.inspect(self._network, self._codec, ids)

    def logit_lens(self, hidden: ArrayLike) -> NDArray[np.float32]:
        """The final norm and the head, on any (..., emb_dim) array."""
        return trace.logit_lens(self._network, hidden)

    def activations(
        self, ids: ArrayLike | Iterable[ArrayLike], sites: str | Iterable[str]
    ) -> dict[str, Any]:
        """What a row of ids gives at each site, as an array; for a list of rows, a list of them.

        A site is "final_norm" or "blocks.N.NAME", and * stands for anything. NAME is resid_pre,
        attn_out, resid_mid, mlp_out or resid_post (tokens, emb_dim); q, k, v or z (tokens, heads,
        head_dim); pattern (tokens, heads, keys); or mlp_pre or mlp_post (tokens, hidden_dim).
        """
        return activations.activations(self._network, ids, sites)

    def gradients(
        self,
        ids: ArrayLike | Iterable[ArrayLike],
        sites: str | Iterable[str],
        d_logits: ArrayLike | Mapping[int, float] | Iterable[ArrayLike | Mapping[int, float]],
    ) -> dict[str, Any]:
        """The gradient of sum(d_logits * logits) at each site, shaped as `activations` gives it.

        `d_logits` has the logits' shape, or is {id: number} for the last position. A list of rows
        takes one for each, or one dict for all. Needs float32.
        """
        return gradients.gradients(self._network, ids, sites, d_logits)

    def with_hooks(self, hooks: Mapping[str, Hook]) -> GPT2:
        """A model with the same weights, whose every method calls {site: function(x, positions)}.

        `x` is one sequence's activations at the site. The function returns their replacement, or
        None for no change. If it has a parameter `row`, that gets the text's index in the call.
        """
        view = copy.copy(self)
        view._network = activations.with_hooks(self._network, hooks)
        return view

    @overload
    def embed(
        self,
        texts: str | Iterable[str],
        *,
        layer: int | None = None,
        pool: str = "mean",
        allow_special: bool = False,
    ) -> NDArray[np.float32]: ...
    @overload
    def embed(
        self,
        texts: str | Iterable[str],
        *,
        layer: int | None = None,
        pool: None,
        allow_special: bool = False,
    ) -> list[NDArray[np.float32]]: ...
    def embed(
        self,
        texts: str | Iterable[str],
        *,
        layer: int | None = None,
        pool: str | None = "mean",
        allow_special: bool = False,
    ) -> NDArray[np.float32] | list[NDArray[np.float32]]:
        """(texts, emb_dim): the "mean" of each text's hidden states, or its "last".

        With `pool=None`, a list of (tokens, emb_dim), without any start token's. `layer` counts as
        transformers' `hidden_states` does; None is the last, which has the final norm.
        """
        checked = checks.texts("texts", texts)
        return embeddings.embed(self._network, self._codec, checked, layer, pool, allow_special)
