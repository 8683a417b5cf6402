"""Scores a study's texts, each different one once, in batches between which a bar can move."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from gptkern import GPT2
from gptkern._base.batches import BATCH_CHARACTERS, by_size
from gptkern._base.notes import note
from gptkern._tools.cli.output import progress

_Text = TypeVar("_Text", bound=tuple[str, ...])
_Result = TypeVar("_Result")


def score_each(
    model: GPT2, texts: Sequence[_Text], score: Callable[[list[_Text]], Iterable[_Result]]
) -> list[_Result]:
    """A text is given in pieces, such as its words. It may repeat, as for each participant."""
    sizes = {text: sum(map(len, text)) for text in dict.fromkeys(texts)}
    note_special(model, map("".join, sizes))
    known: dict[_Text, _Result] = {}
    with progress("Scoring", sum(sizes.values())) as advance:
        # Sorting brings together those that begin alike, and the engine runs that beginning once.
        for batch in by_size(sorted(sizes), sizes.__getitem__, BATCH_CHARACTERS):
            known.update(zip(batch, score(batch), strict=True))
            advance(sum(map(sizes.__getitem__, batch)))
    return [known[text] for text in texts]


def note_special(model: GPT2, texts: Iterable[str]) -> None:
    """Studies count words, which a special token is not, so they have no --allow-special."""
    if token := next(filter(None, map(model.tokenizer.special_in, texts)), None):
        note(f"{token} in a text was read as plain text, not as the model's own token; remove it")


def sentence_bits(model: GPT2, sentences: Iterable[str]) -> list[float]:
    """Each one alone, after the start token."""
    if (start := model.start_id) is None:
        raise ValueError(
            "this model has no start token; a sentence's probability is measured after one"
        )

    def bits(batch: list[tuple[str]]) -> Iterable[float]:
        scores = model.score_ids([[start, *model.tokenizer.encode(text)] for (text,) in batch])
        return (-float(score.logprobs.sum(dtype=np.float64)) / math.log(2) for score in scores)

    return score_each(model, [(sentence,) for sentence in sentences], bits)
