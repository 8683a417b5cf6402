"""Sets about a tenth of the data aside for validation. It takes no seed, so that runs compare."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np

from gptkern._tools.train.datasets import Examples, Ids, Span, shuffled
from gptkern._tools.train.token_files import TokenFile

_MOST_TOKENS = 2**20  # of the documents, and of each token file
_MOST_ROWS = 1000
_LEAST_FOR_WHOLE = 10  # different documents, from which whole ones are held out

_Part = TypeVar("_Part")


class SplitSpans(NamedTuple):
    kept: list[Span]
    held: list[Span]


class EncodedDocument(NamedTuple):
    text: str
    ids: Ids  # between the start and end tokens
    n_shared: int  # 1 where those are one token, as GPT-2's are: it stands once between documents


def pieces(documents: Sequence[EncodedDocument]) -> list[Ids]:
    """The same ids, however the documents were spread over files."""
    return [one.ids[one.n_shared if index else 0 :] for index, one in enumerate(documents)]


def running_text(documents: Sequence[EncodedDocument]) -> Span:
    return whole(np.concatenate(pieces(documents)) if len(documents) > 1 else documents[0].ids)


def whole(ids: Ids | TokenFile) -> Span:
    return Span(ids, 0, len(ids) - 1)


def of_documents(documents: Sequence[EncodedDocument]) -> SplitSpans:
    """Whole ones, so that the others' endings are learnt; of a few, the end of just one."""
    copies = _copies(document.text for document in documents)
    sizes = list(map(len, pieces(documents)))
    if len(copies) >= _LEAST_FOR_WHOLE:
        weights = [sum(sizes[index] for index in rows) for rows in copies]
        chosen = _chosen(weights, sum(sizes), _MOST_TOKENS)
        kept, held = _parted(documents, {index for one in chosen for index in copies[one]})
        return SplitSpans([running_text(kept)], [running_text(held)])
    text = running_text(documents)
    tenth = _tenth(text)
    # The last that has more to give. Its copies lose their ends too.
    long = (rows for rows in reversed(copies) if sizes[rows[0]] * len(rows) > tenth)
    rows = next(long, copies[-1])
    stops = list(accumulate(sizes))
    return _without(text, [stops[index] - 1 for index in rows], -(-tenth // len(rows)))


def of_token_files(files: Sequence[TokenFile]) -> list[SplitSpans]:
    """Many small ones are documents. Others are shards, too large to spare, and give their ends."""
    texts, sizes = list(map(whole, files)), list(map(len, files))
    copies = _copies(file.digest for file in files)
    if len(copies) < _LEAST_FOR_WHOLE or max(sizes) > _MOST_TOKENS:
        return [_without(text, [text.stop], _tenth(text)) for text in texts]
    chosen = _chosen([sizes[rows[0]] * len(rows) for rows in copies], sum(sizes), _MOST_TOKENS)
    held = {index for one in chosen for index in copies[one]}
    return [
        SplitSpans([], [one]) if n in held else SplitSpans([one], []) for n, one in enumerate(texts)
    ]


def of_examples(examples: Examples) -> tuple[Examples, Examples]:
    """The same share of each class, but never its last row. Equal texts stay together."""
    classes = [one.targets if isinstance(one.targets, int) else 0 for one in examples]
    by_class = defaultdict(list)
    for rows in _copies(example.inputs.tobytes() for example in examples):
        by_class[classes[rows[0]]].append(rows)
    chosen = [
        copies[one]
        for copies in by_class.values()
        for one in _chosen(list(map(len, copies)), len(examples), _MOST_ROWS)
    ]
    # A text's copies may have other labels, and among them the only rows of a class.
    lost = set(classes).difference(_parted(classes, {n for rows in chosen for n in rows})[0])
    spared = (rows for rows in chosen if lost.isdisjoint(classes[index] for index in rows))
    kept, held = _parted(examples, {index for rows in spared for index in rows})
    return Examples(kept), Examples(held)


def _copies(texts: Iterable[Hashable]) -> list[list[int]]:
    """The places of each different text."""
    places = defaultdict(list)
    for index, text in enumerate(texts):
        places[text].append(index)
    return list(places.values())


def _chosen(sizes: Sequence[int], total: int, most: int) -> list[int]:
    """Some but never all, at random, as their part of a tenth of `total`, or of `most`."""
    lacking = share = -(-sum(sizes) * most // max(total, 10 * most))
    chosen = []
    for place in range(len(sizes) - 1):
        index = shuffled(place, len(sizes), "held out")
        if sizes[index] < 2 * lacking:  # it brings the sum nearer to the share
            chosen.append(index)
            lacking -= sizes[index]
        elif 2 * lacking < share:
            break
    return chosen or [sizes.index(min(sizes))][: len(sizes) - 1]


def _parted(items: Sequence[_Part], held: set[int]) -> tuple[list[_Part], list[_Part]]:
    kept = [item for index, item in enumerate(items) if index not in held]
    return kept, [items[index] for index in sorted(held)]


def _tenth(text: Span) -> int:
    return min(-(-text.stop // 10), _MOST_TOKENS) if text.stop > 1 else 0


def _without(text: Span, stops: Sequence[int], length: int) -> SplitSpans:
    """Takes out equal stretches, of `length` targets up to each of the `stops`."""
    edges = zip([0, *stops], [*(stop - length for stop in stops), text.stop], strict=True)
    held = Span(text.ids, max(stops[0] - length, 0), stops[0])
    return SplitSpans([Span(text.ids, *pair) for pair in edges if pair[0] < pair[1]], [held])
