"""Text to ids and back. gptkern calls tiktoken itself."""

from functools import partial
from typing import Any

from bench.wide import SAME_LIBRARY, Call, Case, rows
from gptkern import load_tokenizer

PEERS = ["tiktoken", "tokenizers"]


def _tokenizers(case: Case) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(case.file("tokenizer.json"))


def _tiktoken(case: Case) -> Any:
    from tiktoken import Encoding
    from tiktoken_ext.openai_public import r50k_pat_str

    ranks = {case.tokenizer.token_bytes(n): n for n in range(case.tokenizer.eot_id)}
    return Encoding("gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={})


@rows("encode {:,} tokens", 12, 50_000, against=PEERS, lead=SAME_LIBRARY)
def encode(case: Case, tokens: int) -> Call:
    text = case.text(tokens)
    if case.side == "tokenizers":
        peer = _tokenizers(case)
        return lambda: peer.encode_batch_fast([text])[0].ids
    return partial(case.tokenizer.encode if case.ours else _tiktoken(case).encode_ordinary, text)


@rows("encode_with_offsets, {:,} tokens", 12, 50_000, against="tokenizers")
def offsets(case: Case, tokens: int) -> Call:
    text = case.text(tokens)
    if case.ours:
        return partial(case.tokenizer.encode_with_offsets, text)
    peer = _tokenizers(case)
    return lambda: ((found := peer.encode(text)).ids, found.offsets)


@rows("decode {:,} tokens", 12, 50_000, against=PEERS, lead=SAME_LIBRARY)
def decode(case: Case, tokens: int) -> Call:
    ids, make = case.ids(tokens), {"tiktoken": _tiktoken, "tokenizers": _tokenizers}
    return partial((case.tokenizer if case.ours else make[case.side](case)).decode, ids)


@rows("load_tokenizer, and a first text", against="tokenizers")
def load(case: Case, _: None) -> Call:
    text = case.text(12)
    if case.ours:
        return lambda: load_tokenizer(case.source).encode(text)
    return lambda: _tokenizers(case).encode(text).ids
