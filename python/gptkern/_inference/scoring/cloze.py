"""The probability that a whole word, and no longer one, comes next."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._base.batches import BATCH_CHARACTERS, by_size
from gptkern._inference.codec import TextCodec
from gptkern._inference.network import Network
from gptkern._inference.scoring.windows import score_windows
from gptkern._inference.scoring.word_starts import encode_word, word_starts


class TokenKinds(NamedTuple):
    """What each id can do in a word of letters and digits."""

    ends: NDArray[np.bool_]  # it begins with neither, so the word before it is over
    opens: NDArray[np.bool_]  # a space, then nothing else
    continues: NDArray[np.bool_]  # nothing else


_kinds: WeakKeyDictionary[TextCodec, TokenKinds] = WeakKeyDictionary()
# Decoded with "surrogateescape", each byte of a partial character is one of these.
_PARTS_AS_LETTERS = dict.fromkeys(range(0xDC80, 0xDD00), "a")


def token_kinds(network: Network, codec: TextCodec) -> TokenKinds:
    if codec not in _kinds:
        token_bytes = codec.tokenizer.token_bytes
        texts = [
            token_bytes(token).decode(errors="surrogateescape").translate(_PARTS_AS_LETTERS)
            for token in range(codec.n_choices)
        ]
        masks = np.zeros((3, network.config.vocab_size), bool)  # ids that only pad it stay False
        masks[:, : len(texts)] = (
            [not text[:1].isalnum() for text in texts],
            [text == " " or (text[:1] == " " and text[1:].isalnum()) for text in texts],
            [text.isalnum() for text in texts],
        )
        if codec.eos_id is not None:
            masks[:, codec.eos_id] = True, False, False
        kinds, starts = TokenKinds(*masks), word_starts(codec, network.config.vocab_size)
        if starts is None or (starts & ~kinds.ends).any():
            raise ValueError(
                "a cloze probability needs a tokenizer that puts the space at the front of a "
                "word's first token, and this one does not; use next_tokens or loglikelihood"
            )
        _kinds[codec] = kinds
    return _kinds[codec]


def context_ids(codec: TextCodec, context: str) -> NDArray[np.int32]:
    start = np.array([codec.start_id("a cloze probability is measured after one")], np.int32)
    return np.concatenate([start, codec.encode(context.rstrip())])


def cloze(
    network: Network, codec: TextCodec, pairs: Iterable[tuple[str, str]], log: bool
) -> list[float]:
    checked = [
        (context, word.strip())
        for context, word in checks.text_pairs("pairs", pairs, "(context, word)")
    ]
    for index, (_, word) in enumerate(checked):
        if not word:
            raise ValueError(
                f"the word of pairs[{index}] is empty; for the likeliest words, use next_words"
            )
    logprobs = _logprobs(network, codec, checked)
    return logprobs if log else np.exp(logprobs).tolist()


def _logprobs(network: Network, codec: TextCodec, pairs: Sequence[tuple[str, str]]) -> list[float]:
    network.require_language_head("score")
    ends, known = token_kinds(network, codec).ends, {}
    keys = [(pair, index * network.tells_rows) for index, pair in enumerate(pairs)]
    # Sorting brings together the words of one context, which the engine then runs once.
    for batch in by_size(sorted(set(keys)), lambda key: len("".join(key[0])), BATCH_CHARACTERS):
        rows, plans = zip(*(_plan(network, codec, *pair) for pair, _ in batch), strict=True)
        results = score_windows(network, rows, plans, ends, [index for _, index in batch])
        for key, scores in zip(batch, results, strict=True):
            spelling = float(scores.logprobs[:-1].sum(dtype=np.float64))
            known[key] = spelling + float(scores.marked[-1])
    return [known[key] for key in keys]


def _plan(
    network: Network, codec: TextCodec, context: str, word: str
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """A row and its windows. Each prediction sees as many tokens before it as the model can."""
    length = network.config.context_length
    before = context_ids(codec, context)[-length:]
    spelled = encode_word(codec, word, after_space=bool(context.strip()))
    if not len(spelled):
        raise ValueError(f"the tokenizer makes no token of the word {word!a}")
    # Whether the word ends is read from the prediction after it, which needs some target.
    row = np.concatenate([before, spelled, spelled[:1]])
    first = min(len(row) - 1, length)
    later = [(start, length, 1) for start in range(1, len(row) - length)]
    return row, np.array([(0, first, first - len(before) + 1), *later], np.int64)
