"""The texts that jobs run on: the user's files, or seeded stand-ins."""

import json
import random
from itertools import groupby
from pathlib import Path

import click

N_SENTENCES = 256
_PHRASES = (
    ("The old pilot", "A child", "My neighbour", "Nobody in town", "Her brother", "The committee"),
    ("found", "had never seen", "quietly sold", "wrote about", "will repair", "remembered"),
    ("the bridge", "a red boat", "their letters", "the last train", "some maps", "the garden"),
    ("", " yesterday", " after the storm", " in 1912", " for the second time", ", or so they say"),
)


def _made_up_sentences(count: int) -> list[str]:
    choose = random.Random(0).choice
    return ["{} {} {}{}.".format(*map(choose, _PHRASES)) for _ in range(count)]


def read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise click.ClickException(f"{path} is not UTF-8: {error}") from error


def prose(path: Path | None) -> str:
    return read(path) if path else " ".join(_made_up_sentences(600))


def sentences(path: Path | None) -> list[str]:
    """The first 256 that do not begin with the same word as the one before.

    gptkern would run such a beginning once and its peers twice, which says nothing of the kernels.
    """
    given = read_sentences(path) if path else _made_up_sentences(2 * N_SENTENCES)
    found = [next(alike) for _, alike in groupby(given, lambda text: text.split()[:1])]
    if len(found) < N_SENTENCES:
        raise click.ClickException(
            f"{path} has {len(found)} sentences that begin unlike the one before; "
            f"{N_SENTENCES} are needed"
        )
    return found[:N_SENTENCES]


def read_sentences(path: Path) -> list[str]:
    """From a file with one sentence a line, or of BLiMP's pairs (.jsonl)."""
    lines = [line.strip() for line in read(path).split("\n") if line.strip()]
    if path.suffix != ".jsonl":
        return lines
    try:
        pairs = map(json.loads, lines)
        return [pair[key] for pair in pairs for key in ("sentence_good", "sentence_bad")]
    except (ValueError, KeyError, TypeError) as error:
        raise click.ClickException(
            f"each line of {path} should be an object with sentence_good and sentence_bad"
        ) from error
