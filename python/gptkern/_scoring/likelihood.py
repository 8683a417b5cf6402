"""The log-likelihood of continuations, by the conventions of lm-evaluation-harness."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gptkern import _checks
from gptkern._loaded import LoadedModel

_Ids: TypeAlias = NDArray[np.int32]


def loglikelihood(model: LoadedModel, pairs: Iterable[tuple[str, str]]) -> list[tuple[float, bool]]:
    model._require_language_head("score")
    if isinstance(pairs, str | bytes) or not np.iterable(pairs):
        raise TypeError(
            f"pairs must be a list of (context, continuation), not {_checks.describe(pairs)}"
        )
    encoded = [_encode(model, f"pairs[{index}]", pair) for index, pair in enumerate(pairs)]
    return loglikelihood_ids(model, encoded)


def loglikelihood_ids(
    model: LoadedModel, pairs: Sequence[tuple[_Ids, _Ids]]
) -> list[tuple[float, bool]]:
    """Each context has at least one id, and is cut on the left to fit with its continuation."""
    results = [(0.0, True)] * len(pairs)
    longest = model.config.context_length + 1
    rows = {
        index: np.concatenate(pair)[-longest:] for index, pair in enumerate(pairs) if len(pair[1])
    }
    if not rows:
        return results
    # The engine runs a context once for neighbouring windows that share it.
    order = sorted(rows, key=lambda index: rows[index][: -len(pairs[index][1])].tobytes())
    sizes = np.array([len(rows[index]) for index in order], np.int64)
    scored = np.array([len(pairs[index][1]) for index in order], np.int64)
    windows = np.stack([np.cumsum(sizes) - sizes, sizes - 1, scored], axis=1)
    ids = np.concatenate([rows[index] for index in order])
    logprobs, ranks, _, _ = model._engine.score(ids, windows, None)
    for index, stop, count in zip(order, np.cumsum(scored), scored, strict=True):
        span = slice(stop - count, stop)
        results[index] = float(logprobs[span].sum(dtype=np.float64)), bool(all(ranks[span] == 1))
    return results


def _encode(model: LoadedModel, name: str, pair: object) -> tuple[_Ids, _Ids]:
    if not (
        isinstance(pair, tuple | list)
        and len(pair) == 2
        and all(isinstance(text, str) for text in pair)
    ):
        raise TypeError(
            f"{name} must be two strings, (context, continuation), not {_checks.describe(pair)}"
        )
    # Spaces that end the context belong to the continuation's first token.
    context = model._text.encode(pair[0].rstrip())
    continuation = model._text.encode(pair[0] + pair[1])[len(context) :]
    if pair[1] and not len(continuation):
        raise ValueError(
            f"the continuation of {name}, {pair[1]!r}, merges into the last token of its context "
            "and has none of its own; split the pair at a space"
        )
    if len(continuation) > model.config.context_length:
        raise ValueError(
            f"the continuation of {name} has {len(continuation):,} tokens but the model's context "
            f"holds {model.config.context_length:,}; score a longer text with model.score"
        )
    if not len(context):
        context = np.array([model._text.start_id()], np.int32)
    return context, continuation
