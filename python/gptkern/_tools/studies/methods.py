"""What a run did, in sentences for a paper's methods section."""

from collections.abc import Callable
from pathlib import Path

from gptkern import GPT2, __version__
from gptkern._inference.loaded import origin, parts
from gptkern._inference.scoring.conventions import Conventions

_NO_CORRECTION = "A word's surprisal is the sum over its tokens, with no correction."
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
    source = origin(model)
    return shareable(source.adapter or source.source)


def surprisal(
    model: GPT2,
    tokenizer: str | None,
    conventions: Conventions,
    join: str,
    shown: Callable[[str], str] = str,
) -> str:
    space = "a space" if conventions.leading_space else "no space"
    correction = _correction(model) if conventions.corrected else _NO_CORRECTION
    windows = _windows(*conventions.windows(model.config.context_length))
    return (
        f"Word surprisal, in bits, was computed {_means(model, tokenizer, shown)}. Each text was "
        f"scored alone, {_start(conventions.bos)} and with {space} before its first word; "
        f"{_JOINS[join]}. {windows} {correction}"
    )


def perplexity(model: GPT2, tokenizer: str | None, bos: bool, stride: int, n_documents: int) -> str:
    """`n_documents` is the most that a file has."""
    how = f"Each file was scored as one text, {_start(bos)}"
    if n_documents > 1:
        how = f"Each document was scored alone, {_start(bos)}, and a file's tokens were pooled"
    return (
        f"Perplexity per token was computed {_means(model, tokenizer)}. {how}. "
        f"{_windows(model.config.context_length, stride)}"
    )


def pairs(model: GPT2, tokenizer: str | None) -> str:
    return (
        f"Sentence probabilities were computed {_means(model, tokenizer)}. Each sentence was "
        f"scored alone, {_start(True)}, as the product of its tokens' probabilities, and a pair "
        "counted as correct if its good sentence was the likelier."
    )


def cloze(model: GPT2, tokenizer: str | None) -> str:
    return (
        f"Cloze probabilities were computed {_means(model, tokenizer)}. Each is the probability of "
        "a space and the word's tokens, after the start token and the context, times that of a "
        "next token that does not begin with a letter or a digit."
    )


def _means(model: GPT2, tokenizer: str | None, shown: Callable[[str], str] = str) -> str:
    source = origin(model)
    facts = [f"commit {source.commit}"] if source.commit else []
    if source.adapter:
        commit = f" at commit {source.adapter_commit}" if source.adapter_commit else ""
        facts.append(f"adapter {shown(source.adapter)}{commit}")
    if tokenizer:
        facts.append(f"tokenizer {shown(tokenizer)}")
    facts += [f"{model.config.num_parameters:,} parameters", model.dtype]
    return f"with gptkern {__version__} from {shown(source.source)} ({'; '.join(facts)})"


def _correction(model: GPT2) -> str:
    backend = parts(model)[1].backend
    if backend.word_starts() is None:
        return _NO_CORRECTION
    marks = "leading spaces" if backend.spells_text else "marks of where words begin"
    return (
        f"Word probabilities were corrected for the tokenizer's {marks} (Pimentel and "
        "Meister 2024; Oh and Schuler 2024)."
    )


def _start(bos: bool) -> str:
    return "after the start token" if bos else "without a start token"


def _windows(window: int, stride: int) -> str:
    return (
        f"The model saw at most {window:,} tokens at once, in windows {stride:,} apart, and each "
        "token was scored by the first window that predicted it."
    )
