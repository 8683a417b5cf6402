"""What a run did, in sentences for a paper's methods section."""

from collections.abc import Callable
from pathlib import Path

import click

from gptkern import GPT2, __version__
from gptkern._base import checks
from gptkern._inference.options import Scoring, WordScoring
from gptkern._tools.cli.model_flags import ModelSource

methods_flag = click.option(
    "--methods", is_flag=True, help="Describe the run for a methods section, on standard error."
)

_NO_CORRECTION = "A word's surprisal is the sum over its tokens, with no correction."
_CORRECTION = (
    "Word probabilities were corrected for the tokenizer's leading spaces, or other marks of where "
    "words begin (Pimentel and Meister 2024; Oh and Schuler 2024)."
)
_JOINS = {
    "space": "words were delimited by white space",
    "attach": (
        "words were delimited by white space, with closing punctuation and clitics attached to the "
        "word before them and tokenised by themselves"
    ),
    "none": "words were tokenised one by one and joined without spaces",
}


def shareable(name: str) -> str:
    """For a page or a plot, which others will see. An absolute path often names its owner."""
    return Path(name).name if Path(name).is_absolute() else name


def short_name(model: GPT2) -> str:
    return shareable(model.origin.adapter or model.origin.source)


def surprisal(
    model: GPT2,
    source: ModelSource,
    options: WordScoring,
    join: str,
    shown: Callable[[str], str] = str,
) -> str:
    space = "a space" if options["leading_space"] else "no space"
    windows = _windows(options["window"] or model.config.context_length, options["stride"])
    return (
        f"Word surprisal, in bits, was computed {_means(model, source, shown)}. Each text was "
        f"scored alone, {_start(options['bos'])} and with {space} before its first word; "
        f"{_JOINS[join]}. {windows} {_CORRECTION if options['corrected'] else _NO_CORRECTION}"
    )


def perplexity(model: GPT2, source: ModelSource, options: Scoring, n_documents: int) -> str:
    """`n_documents` is the most that a file has."""
    start = _start(options["bos"])
    how = f"Each file was scored as one text, {start}"
    if n_documents > 1:
        how = f"Each document was scored alone, {start}, and a file's tokens were pooled"
    return (
        f"Perplexity per token was computed {_means(model, source)}. {how}. "
        f"{_windows(model.config.context_length, options['stride'])}"
    )


def pairs(model: GPT2, source: ModelSource) -> str:
    return (
        f"Sentence probabilities were computed {_means(model, source)}. Each sentence was "
        f"scored alone, {_start(True)}, as the product of its tokens' probabilities, and a pair "
        "counted as correct if its good sentence was the likelier."
    )


def cloze(model: GPT2, source: ModelSource) -> str:
    return (
        f"Cloze probabilities were computed {_means(model, source)}. Each is the probability of "
        "a space and the word's tokens, after the start token and the context, times that of a "
        "next token that does not begin with a letter or a digit."
    )


def _means(model: GPT2, source: ModelSource, shown: Callable[[str], str] = str) -> str:
    origin = model.origin
    facts = [f"commit {origin.commit}"] if origin.commit else []
    if origin.adapter:
        commit = f" at commit {origin.adapter_commit}" if origin.adapter_commit else ""
        facts.append(f"adapter {shown(origin.adapter)}{commit}")
    if tokenizer := source.options["tokenizer"]:
        facts.append(f"tokenizer {shown(str(tokenizer))}")
    facts += [f"{model.config.num_parameters:,} parameters", model.dtype]
    return f"with gptkern {__version__} from {shown(origin.source)} ({'; '.join(facts)})"


def _start(bos: bool) -> str:
    return "after the start token" if bos else "without a start token"


def _windows(window: int, stride: int | None) -> str:
    stride = checks.stride(stride, window)
    return (
        f"The model saw at most {window:,} tokens at once, in windows {stride:,} apart, and each "
        "token was scored by the first window that predicted it."
    )
