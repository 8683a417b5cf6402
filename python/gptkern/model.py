"""The model as users see it. Each method hands its work to the module that does it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gptkern._base import checks
from gptkern._base.paths import DEFAULT_MODEL, Source
from gptkern._checkpoints.loading import open_checkpoint, open_state_dict
from gptkern._checkpoints.untrained import untrained
from gptkern._inference import loaded
from gptkern._inference.generation import loops, prediction
from gptkern._inference.generation.foreign_names import explain_foreign_names
from gptkern._inference.generation.prediction import Candidate
from gptkern._inference.generation.request import Request, Seed, Stop
from gptkern._inference.generation.session import Session, feed_sessions, new_session
from gptkern._inference.hooks import Hook
from gptkern._inference.inspection import activations, embeddings, trace
from gptkern._inference.inspection.trace import Trace
from gptkern._inference.loaded import LoadedModel
from gptkern._inference.scoring.cloze import cloze
from gptkern._inference.scoring.conventions import Conventions
from gptkern._inference.scoring.likelihood import loglikelihood
from gptkern._inference.scoring.next_words import next_words
from gptkern._inference.scoring.score import Score, score_ids, score_texts
from gptkern._inference.scoring.words import Word, word_surprisal
from gptkern.config import Config
from gptkern.tokenizer import Tokenizer

__all__ = ["GPT2"]


class GPT2(LoadedModel):
    """A GPT-2, ready to run. Make one with `from_pretrained`, `from_state_dict` or `random`.

    Each of those takes `dtype` ("float32", "int16", "bfloat16" or "int8"), `device` ("cpu" or
    "cuda"), `threads` (None is the cores that this process may use) and `tokenizer` (a Tokenizer,
    or a hub name, folder or file to read one from, in place of the checkpoint's own).

    Methods that take text read "<|endoftext|>" in it as that token only with `allow_special=True`.
    """

    @classmethod
    def from_pretrained(
        cls,
        source: Source = DEFAULT_MODEL,
        *,
        dtype: str = "float32",
        device: str = "cpu",
        threads: int | None = None,
        revision: str | None = None,
        n_heads: int | None = None,
        tokenizer: Tokenizer | Source | None = None,
        subfolder: Source | None = None,
        filename: Source | None = None,
        adapter: Source | None = None,
        activation: str | None = None,
    ) -> GPT2:
        """Loads a hub model, a folder or a file.

        `subfolder` and `filename` pick a folder or a file of weights inside it. `adapter` is a PEFT
        LoRA folder or hub name to merge; a source that is an adapter finds its own base model.
        `n_heads` and `activation` ("gelu" or "gelu_tanh") are for files that do not store them.
        """
        placement = _check_placement(dtype, device, threads)
        checkpoint = open_checkpoint(
            source,
            revision=revision,
            n_heads=n_heads,
            tokenizer=tokenizer,
            subfolder=subfolder,
            filename=filename,
            adapter=adapter,
            activation=activation,
        )
        return cls(checkpoint, *placement)

    @classmethod
    def from_state_dict(
        cls,
        mapping: Mapping[str, Any],
        *,
        dtype: str = "float32",
        device: str = "cpu",
        threads: int | None = None,
        n_heads: int | None = None,
        tokenizer: Tokenizer | Source | None = None,
        config: Config | None = None,
        activation: str | None = None,
    ) -> GPT2:
        """Copies NumPy arrays or PyTorch tensors. A `config` states what their shapes cannot."""
        placement = _check_placement(dtype, device, threads)
        return cls(open_state_dict(mapping, config, n_heads, tokenizer, activation), *placement)

    @classmethod
    def random(
        cls,
        config: Config,
        *,
        seed: int = 0,
        dtype: str = "float32",
        device: str = "cpu",
        threads: int | None = None,
        tokenizer: Tokenizer | Source | None = None,
    ) -> GPT2:
        """An untrained model, initialised as GPT-2 was."""
        placement = _check_placement(dtype, device, threads)
        return cls(untrained(config, seed, tokenizer), *placement)

    def save(self, folder: Source, *, overwrite: bool = False) -> Path:
        """Writes the folder that `gptkern.convert` would, and returns its path. Needs float32."""
        return loaded.save(self, folder, overwrite)

    def __repr__(self) -> str:
        size = f"{self.config.num_parameters:,} parameters"
        return f"<gptkern.GPT2 of {size}, {self.dtype} on {self.device}>"

    def __call__(self, ids: ArrayLike) -> NDArray[np.float32]:
        """Logits: (batch, tokens) gives (batch, tokens, vocab), and (tokens,) (tokens, vocab)."""
        return prediction.logits(self._network, ids)

    @overload
    def generate(
        self, prompt: str | Iterable[str], max_new_tokens: int = 50, *, n: int, **options: Any
    ) -> list[Any]: ...
    @overload
    def generate(
        self,
        prompt: str | Iterable[str],
        max_new_tokens: int = 50,
        *,
        details: Literal[True],
        **options: Any,
    ) -> Any: ...
    @overload
    def generate(self, prompt: str, max_new_tokens: int = 50, **options: Any) -> str: ...
    @overload
    def generate(
        self, prompt: Iterable[str], max_new_tokens: int = 50, **options: Any
    ) -> list[str]: ...
    @explain_foreign_names  # type: ignore[misc]  # the overloads do not repeat the options
    def generate(
        self,
        prompt: str | Iterable[str],
        max_new_tokens: int = 50,
        *,
        use_cache: bool = True,
        stop_at_eos: bool = True,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: Seed = None,
        stop: Stop = None,
        allow_special: bool = False,
        min_p: float | None = None,
        logit_bias: Mapping[int, float] | None = None,
        repetition_penalty: float = 1.0,
        no_repeat_ngram_size: int = 0,
        min_new_tokens: int = 0,
        keep: int | None = None,
        num_beams: int = 1,
        length_penalty: float = 1.0,
        n: int | None = None,
        details: bool = False,
    ) -> Any:
        """Continues a prompt, or each of a list, and returns only what is new.

        Temperature 0 is greedy. Otherwise `temperature`, `top_k`, `top_p` and `min_p` apply in that
        order, and `seed` is one integer for every prompt or one for each. The earliest of the
        `stop` strings ends a text and is cut off. `use_cache=False` runs the whole window at every
        step.

        Args:
            logit_bias: {id: number}, added to the logits first; -inf bans a token.
            repetition_penalty: Above 1, lowers the logit of each token in the prompt or after it.
            no_repeat_ngram_size: No run of this many tokens comes twice, counting the prompt.
            min_new_tokens: End-of-text is banned until there are this many.
            keep: When the context is full, go on from its last `keep` tokens, not from all.
            num_beams: Above 1, searches for the likeliest text, with this many at a time.
            length_penalty: A beam's log-probability is divided by its length to this power.
            n: A list of this many results for each prompt: samples, or the best beams.
            details: Each result is a `Completion`, with ids and log-probabilities.
        """
        request = Request.among(locals())
        return loops.generate_texts(self._network, self._codec, prompt, request, allow_special)

    @explain_foreign_names
    def stream(
        self,
        prompt: str,
        max_new_tokens: int = 50,
        *,
        use_cache: bool = True,
        stop_at_eos: bool = True,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: Seed = None,
        stop: Stop = None,
        allow_special: bool = False,
        min_p: float | None = None,
        logit_bias: Mapping[int, float] | None = None,
        repetition_penalty: float = 1.0,
        no_repeat_ngram_size: int = 0,
        min_new_tokens: int = 0,
        keep: int | None = None,
    ) -> Iterator[str]:
        """What `generate` returns, in pieces of whole characters as they are made."""
        request = Request.among(locals())
        return loops.stream(self._network, self._codec, prompt, request, allow_special)

    @explain_foreign_names
    def generate_ids(
        self,
        rows: Iterable[ArrayLike],
        max_new_tokens: int = 50,
        *,
        use_cache: bool = True,
        stop_at_eos: bool = True,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: Seed = None,
        min_p: float | None = None,
        logit_bias: Mapping[int, float] | None = None,
        repetition_penalty: float = 1.0,
        no_repeat_ngram_size: int = 0,
        min_new_tokens: int = 0,
        keep: int | None = None,
        num_beams: int = 1,
        length_penalty: float = 1.0,
        n: int | None = None,
        details: bool = False,
    ) -> list[Any]:
        """`generate` for rows of ids, of any lengths. A result is a list of the new ids."""
        request = Request.among(locals())
        return loops.generate_ids(self._network, self._codec, rows, request)

    def session(
        self, prompt: str | ArrayLike = (), *, keep: int | None = None, allow_special: bool = False
    ) -> Session:
        """A text or ids that can be fed, rewound and forked without running its past again.

        Its first text gets a start token, and `keep` acts, as in `generate`.
        """
        return new_session(self._network, self._codec, prompt, keep, allow_special)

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
    def score(  # type: ignore[overload-overlap]
        self, text: str, *, bos: bool = True, stride: int | None = None, allow_special: bool = False
    ) -> Score: ...
    @overload
    def score(
        self,
        text: Iterable[str],
        *,
        bos: bool = True,
        stride: int | None = None,
        allow_special: bool = False,
    ) -> list[Score]: ...
    def score(
        self,
        text: str | Iterable[str],
        *,
        bos: bool = True,
        stride: int | None = None,
        allow_special: bool = False,
    ) -> Score | list[Score]:
        """Scores each token of a text, or of each of a list.

        With `bos=False` no start token is put in front, so the first token is context only. A text
        longer than the context is read in windows `stride` tokens apart (default: half a window).
        """
        scores = score_texts(
            self._network, self._codec, checks.texts("text", text), bos, stride, allow_special
        )
        return scores[0] if isinstance(text, str) else scores

    def score_ids(self, rows: Iterable[ArrayLike], *, stride: int | None = None) -> list[Score]:
        """`score` for rows of ids, of any lengths. A row's first id is context only."""
        return score_ids(self._network, self._codec, rows, stride)

    @overload
    def word_surprisal(self, text: str, **options: Any) -> list[Word]: ...
    @overload
    def word_surprisal(self, text: Iterable[str], **options: Any) -> list[list[Word]]: ...
    def word_surprisal(  # type: ignore[misc]  # the overloads do not repeat the options
        self,
        text: str | Iterable[str],
        *,
        bos: bool = True,
        leading_space: bool = False,
        stride: int | None = None,
        window: int | None = None,
    ) -> list[Word] | list[list[Word]]:
        """The surprisal of each word of a text, or of each of a list, in bits.

        With `bos=False` there is no start token, and the first word has NaN. `leading_space` puts a
        space before that word. The model sees at most `window` tokens at once (default: its
        context), in windows `stride` apart (default: half a window).
        """
        conventions = Conventions(bos, leading_space, stride, window)
        words = word_surprisal(self._network, self._codec, checks.texts("text", text), conventions)
        return words[0] if isinstance(text, str) else words

    def cloze(self, pairs: Iterable[tuple[str, str]]) -> list[float]:
        """For each (context, word), the probability that this word and no longer one comes next."""
        return cloze(self._network, self._codec, pairs)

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
        self, ids: ArrayLike, sites: str | Iterable[str]
    ) -> dict[str, NDArray[np.float32]]:
        """What one row of ids gives at each site, with a row for each token.

        A site is "final_norm" or "blocks.N.NAME". NAME is resid_pre, resid_mid or resid_post
        (tokens, emb_dim); q, k, v or z (tokens, heads, head_dim); or mlp_post (tokens, hidden_dim).
        """
        return activations.activations(self._network, ids, sites)

    def with_hooks(self, hooks: Mapping[str, Hook]) -> GPT2:
        """A model with the same weights, whose every method calls {site: function(x, positions)}.

        `x` is one sequence's activations at the site. The function returns their replacement, or
        None for no change.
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


def _check_placement(dtype: str, device: str, threads: int | None) -> tuple[str, str, int]:
    """Runs before a checkpoint is opened, so that a mistake costs no download."""
    return checks.dtype(dtype), checks.device(device), checks.threads(threads)
