"""What transformers' tokenizer classes make of a tokenizer.json.

Since version 5, a named class takes only the vocabulary and merges from the file, and builds the
other steps itself. These functions return the same steps, in the file's format.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

Json = dict[str, Any]

AS_WRITTEN = "PreTrainedTokenizerFast"
GPT2_CLASS = "GPT2Tokenizer"
BERT_CLASS = "BertTokenizer"
CLASS_OF_MODEL = {
    "gpt2": GPT2_CLASS,
    "albert": "AlbertTokenizer",
    "bert": BERT_CLASS,
    "roberta": "RobertaTokenizer",
    "t5": "T5Tokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
}


class TokenizerClass(NamedTuple):
    model_type: str
    byte_level: bool
    build: Callable[[Json, Mapping[str, Any]], Json]  # from tokenizer.json and the settings
    tokens: Mapping[str, str]  # those that it has unless the settings say otherwise
    # The roles of the tokens that it puts before and after a text, whatever the files say.
    edges: tuple[str | None, str] | None = None


def steps(step: Json | None, kind: str) -> Iterator[Json]:
    """The steps of one type in a normalizer, pre-tokenizer or the like, which may be a sequence."""
    if step and step.get("type") == kind:
        yield step
    elif step and step.get("type") == "Sequence":
        for name in ("normalizers", "pretokenizers", "processors", "decoders"):
            for inner in step.get(name, ()):
                yield from steps(inner, kind)


def _bpe(file: Json, **options: Any) -> Json:
    model = file["model"]
    return {"type": "BPE", "vocab": model["vocab"], "merges": model["merges"], **options}


def _metaspace(scheme: str, split: bool = True) -> Json:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def _replace(kind: str, pattern: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def _normalizers(*parts: Json) -> Json | None:
    return {"type": "Sequence", "normalizers": list(parts)} if parts else None


def _charsmap(file: Json) -> list[Json]:
    """SentencePiece's table of replacements."""
    return list(steps(file.get("normalizer"), "Precompiled"))[:1]


def _byte_level(file: Json, settings: Mapping[str, Any]) -> Json:
    prefix = bool(settings.get("add_prefix_space"))
    step = {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": True}
    return {"pre_tokenizer": step, "model": _bpe(file), "decoder": step}


def _bert(file: Json, settings: Mapping[str, Any]) -> Json:
    return {
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "vocab": file["model"]["vocab"],
            "unk_token": content(settings.get("unk_token")) or "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }


def _unigram(file: Json, unk_id: int, prefix: bool, normalizers: list[Json]) -> Json:
    marker = _metaspace("always" if prefix else "never")
    return {
        "normalizer": _normalizers(*normalizers, *_charsmap(file)),
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "WhitespaceSplit"}, marker],
        },
        "model": {"type": "Unigram", "vocab": file["model"]["vocab"], "unk_id": unk_id},
        "decoder": marker,
    }


def _t5(file: Json, settings: Mapping[str, Any]) -> Json:
    return _unigram(file, 2, True, [])


def _xlm_roberta(file: Json, settings: Mapping[str, Any]) -> Json:
    return _unigram(file, 3, settings.get("add_prefix_space", True), [])


def _albert(file: Json, settings: Mapping[str, Any]) -> Json:
    normalizers = [_replace("String", quotes, '"') for quotes in ("``", "''")]
    if not settings.get("keep_accents"):
        normalizers += [{"type": "NFKD"}, {"type": "StripAccents"}]
    if settings.get("do_lower_case", True):
        normalizers.append({"type": "Lowercase"})
    return _unigram(file, 1, settings.get("add_prefix_space", True), normalizers)


def _llama(file: Json, settings: Mapping[str, Any]) -> Json:
    scheme = "always" if settings.get("legacy") else "first"
    marker = _metaspace("never" if settings.get("add_prefix_space") is False else scheme, False)
    model = _bpe(file, fuse_unk=True, byte_fallback=True)
    return {"pre_tokenizer": marker, "model": model, "decoder": marker}


def _reformer(file: Json, settings: Mapping[str, Any]) -> Json:
    charsmap = _charsmap(file)
    squeeze = [_replace("Regex", " {2,}", " ")] if charsmap else []
    return {
        "normalizer": _normalizers(*charsmap, *squeeze),
        "pre_tokenizer": _metaspace("always"),
        "model": _bpe(file, unk_token=content(settings.get("unk_token")) or "<unk>", fuse_unk=True),
        "decoder": _metaspace("always"),
    }


def content(token: str | Json | None) -> str | None:
    """The settings give a token as its text, or as an object with options."""
    return token["content"] if isinstance(token, dict) else token


_ANGLED = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_ROBERTA = {**_ANGLED, "pad_token": "<pad>", "mask_token": "<mask>"}
_ROBERTA |= {"cls_token": "<s>", "sep_token": "</s>"}
_BERT = {f"{role}_token": f"[{role.upper()}]" for role in ("cls", "sep", "unk", "pad", "mask")}
_ALBERT = {**_BERT, "unk_token": "<unk>", "pad_token": "<pad>"}
_T5 = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}

CLASSES = {
    GPT2_CLASS: TokenizerClass("BPE", True, _byte_level, {}),
    "RobertaTokenizer": TokenizerClass("BPE", True, _byte_level, _ROBERTA, ("cls", "sep")),
    BERT_CLASS: TokenizerClass("WordPiece", False, _bert, _BERT, ("cls", "sep")),
    "T5Tokenizer": TokenizerClass("Unigram", False, _t5, _T5, (None, "eos")),
    "XLMRobertaTokenizer": TokenizerClass("Unigram", False, _xlm_roberta, _ROBERTA, ("bos", "eos")),
    "AlbertTokenizer": TokenizerClass("Unigram", False, _albert, _ALBERT, ("cls", "sep")),
    "LlamaTokenizer": TokenizerClass("BPE", False, _llama, _ANGLED),
    "ReformerTokenizer": TokenizerClass(
        "BPE", False, _reformer, {"eos_token": "</s>", "unk_token": "<unk>"}
    ),
}
