"""The log-likelihood of continuations, by the conventions of lm-evaluation-harness."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gptkern._base import checks
from gptkern._runtime.network import Network
from gptkern._scoring.windows import score_windows
from gptkern._text.codec import TextCodec

_Ids: TypeAlias = NDArray[np.int32]


def loglikelihood(
    network: Network, codec: TextCodec, pairs: Iterable[tuple[str, str]], allow_special: bool
) -> list[tuple[float, bool]]:
    network.require_language_head("score")
    if isinstance(pairs, str | bytes) or not np.iterable(pairs):
        raise TypeError(
            f"pairs must be a list of (context, continuation), not {checks.describe(pairs)}"
        )
    encoded = [
        _encode(network, codec, f"pairs[{index}]", pair, allow_special)
        for index, pair in enumerate(pairs)
    ]
    return loglikelihood_ids(network, encoded)


def loglikelihood_ids(
    network: Network, pairs: Sequence[tuple[_Ids, _Ids]]
) -> list[tuple[float, bool]]:
    """Each context has at least one id, and is cut on the left to fit with its continuation."""
    results = [(0.0, True)] * len(pairs)
    longest = network.config.context_length + 1
    rows = {
        index: np.concatenate(pair)[-longest:] for index, pair in enumerate(pairs) if len(pair[1])
    }
    # The engine runs a context once for neighbouring windows that share it.
    order = sorted(rows, key=lambda index: rows[index][: -len(pairs[index][1])].tobytes())
    plans = [np.array([[0, len(rows[index]) - 1, len(pairs[index][1])]]) for index in order]
    scores = score_windows(network, [rows[index] for index in order], plans)
    for index, score in zip(order, scores, strict=True):
        results[index] = float(score.logprobs.sum(dtype=np.float64)), bool(all(score.ranks == 1))
    return results


def _encode(
    network: Network, codec: TextCodec, name: str, pair: object, allow_special: bool
) -> tuple[_Ids, _Ids]:
    if not (
        isinstance(pair, tuple | list)
        and len(pair) == 2
        and all(isinstance(text, str) for text in pair)
    ):
        raise TypeError(
            f"{name} must be two strings, (context, continuation), not {checks.describe(pair)}"
        )
    # Spaces that end the context belong to the continuation's first token.
    context = codec.encode(pair[0].rstrip(), allow_special)
    continuation = codec.encode(pair[0] + pair[1], allow_special)[len(context) :]
    if pair[1] and not len(continuation):
        raise ValueError(
            f"the continuation of {name}, {pair[1]!r}, merges into the last token of its context "
            "and has none of its own; split the pair at a space"
        )
    if len(continuation) > network.config.context_length:
        raise ValueError(
            f"the continuation of {name} has {len(continuation):,} tokens but the model's context "
            f"holds {network.config.context_length:,}; score a longer text with model.score"
        )
    if not len(context):
        context = np.array([codec.start_id()], np.int32)
    return context, continuation
