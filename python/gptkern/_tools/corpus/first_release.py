"""Where the first release gave a text other ids than this one does.

Its manifests do not record how text was split, so that is worked out from the tokenizer's files.
"""

from collections.abc import Mapping

from gptkern import GPT2
from gptkern._base.text import END_OF_TEXT
from gptkern._text.backend import TokenizerBackend
from gptkern._text.settings import SETTINGS, parse
from gptkern._text.spec import AddedToken
from gptkern._text.tiktoken_backend import TiktokenBackend


def split_otherwise(files: Mapping[str, bytes], backend: TokenizerBackend) -> str | None:
    if not (
        isinstance(backend, TiktokenBackend) and backend.merges_as_listed and backend.spells_text
    ):
        return "it did not follow this tokenizer's merges and rules as transformers does"
    whole_words = any(token.whole_word and not token.special for token in backend.added.values())
    if whole_words or _order_of_search_matters(backend.added):
        return "it found added tokens that overlap, or must be whole words, by other rules"
    if "tokenizer.json" not in files:
        return None
    # It read that file alone.
    file = parse(files, "tokenizer.json")
    if bool(file["pre_tokenizer"].get("add_prefix_space")) != backend.add_prefix_space:
        return f"it took add_prefix_space from tokenizer.json, not from {SETTINGS}"
    then = {
        entry["content"]: (entry["id"], bool(entry.get("lstrip")), bool(entry.get("rstrip")))
        for entry in file.get("added_tokens", [])
        if entry["content"] not in ("", END_OF_TEXT)
    }
    now = {
        text: (token.id, token.takes_space_before, token.takes_space_after)
        for text, token in backend.added.items()
        if not token.special
    }
    return None if then == now else "it took the added tokens from tokenizer.json alone"


def _order_of_search_matters(added: Mapping[str, AddedToken]) -> bool:
    """Normalized tokens are found last, which changes the ids where one overlaps another token."""
    first = [text for text, token in added.items() if not (token.normalized or token.special)]
    last = [text for text, token in added.items() if token.normalized]
    endings = {text[start:] for text in last for start in range(1, len(text))}
    joined = "\0".join(last)
    return any(
        text in joined or any(text[:end] in endings for end in range(1, len(text)))
        for text in first
    )


def started_otherwise(model: GPT2, overruled_start: int | None) -> str | None:
    """It took config.json's start or end token, or else end-of-text."""
    candidates = (overruled_start, model.config.bos_id, model.config.eos_id)
    then = next((id_ for id_ in candidates if id_ is not None), model.tokenizer.eot_id)
    now = model.start_id
    return None if then in (None, now) else f"it started them with id {then}, not {now}"
