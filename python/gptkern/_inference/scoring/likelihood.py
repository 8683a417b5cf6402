"""The log-likelihood of continuations, by the conventions of lm-evaluation-harness."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gptkern._base import checks
from gptkern._base.arrays import Ids
from gptkern._base.notes import note
from gptkern._inference.codec import TextCodec
from gptkern._inference.generation.prompts import note_special
from gptkern._inference.network import Network
from gptkern._inference.scoring.windows import score_windows

_UNSPACED_SCRIPTS = ("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")  # besides the East Asian ones


class EncodedPair(NamedTuple):
    context: Ids
    continuation: Ids
    split: str | None  # the text around the join, if that falls inside a word or a token


def loglikelihood(
    network: Network, codec: TextCodec, pairs: Iterable[tuple[str, str]], allow_special: bool
) -> list[tuple[float, bool]]:
    network.require_language_head("score")
    encode = partial(codec.encode_prompt, allow_special=allow_special)
    length = network.config.context_length
    pairs = checks.text_pairs("pairs", pairs, "(context, continuation)")
    encoded = [
        encode_pair(f"pairs[{index}]", pair, encode, codec.start_id, length)
        for index, pair in enumerate(pairs)
    ]
    note_special(codec, map("".join, pairs), allow_special)
    note_splits([pair.split for pair in encoded])
    return loglikelihood_ids(network, [pair[:2] for pair in encoded])


def loglikelihood_ids(
    network: Network, pairs: Sequence[tuple[Ids, Ids]], length: int | None = None
) -> list[tuple[float, bool]]:
    """Each context has at least one id, and is cut on the left to fit with its continuation.

    The model reads at most `length` tokens, or its whole context.
    """
    results = [(0.0, True)] * len(pairs)
    longest = (length or network.config.context_length) + 1
    rows = {
        index: np.concatenate(pair)[-longest:] for index, pair in enumerate(pairs) if len(pair[1])
    }
    # The engine runs a context once for neighbouring windows that share it.
    order = sorted(rows, key=lambda index: rows[index][: -len(pairs[index][1])].tobytes())
    plans = [np.array([[0, len(rows[index]) - 1, len(pairs[index][1])]]) for index in order]
    scores = score_windows(network, [rows[index] for index in order], plans, texts=order)
    for index, score in zip(order, scores, strict=True):
        results[index] = float(score.logprobs.sum(dtype=np.float64)), bool(all(score.ranks == 1))
    return results


def encode_pair(
    name: str,
    pair: tuple[str, str],
    encode: Callable[[str], Ids],
    start: Callable[[], int],
    length: int,
) -> EncodedPair:
    """`start` gives the token for an empty context, and `length` limits the continuation."""
    # Spaces that end the context belong to the continuation's first token.
    context, joined = encode(pair[0].rstrip()), encode(pair[0] + pair[1])
    continuation = joined[len(context) :]
    if pair[1] and not len(continuation):
        raise ValueError(
            f"the continuation of {name}, {pair[1]!r}, merges into the last token of its context "
            "and has none of its own; split the pair at a space"
        )
    if len(continuation) > length:
        raise ValueError(
            f"the continuation of {name} has {len(continuation):,} tokens but the model's context "
            f"holds {length:,}; score a longer text with model.score"
        )
    split = not np.array_equal(context, joined[: len(context)]) or (
        _is_in_spaced_word(pair[0][-1:]) and _is_in_spaced_word(pair[1][:1])
    )
    if not len(context):
        context = np.array([start()], np.int32)
    join = f"{pair[0][-20:]!r} + {pair[1][:20]!r}" if split else None
    return EncodedPair(context, continuation, join)


def note_splits(splits: Sequence[str | None]) -> None:
    """One note, however many pairs it concerns."""
    if found := [join for join in splits if join]:
        note(
            f"a word is split at the join in {len(found):,} of {len(splits):,} pairs, as in "
            f"{found[0]}: what is scored is the rest of that word, less any letters that merge "
            "into the context's last token; begin a new word with a space"
        )


def _is_in_spaced_word(character: str) -> bool:
    """Whether it is part of a word, in a script that puts spaces between words."""
    return (
        bool(character)
        and unicodedata.category(character)[0] in "LMN"
        and not unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)
        and unicodedata.east_asian_width(character) not in ("W", "F", "H")
    )
