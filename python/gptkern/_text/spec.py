"""Reads a tokenizer's files into the steps that transformers 5 would run. Needs no library."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gptkern._base.text import END_OF_TEXT
from gptkern._text import classes
from gptkern._text.classes import Json, content, steps
from gptkern._text.settings import SETTINGS, named_tokens, parse, read_settings

_PLAIN_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend", "PythonBackend", "BloomTokenizer")
_BPE_OPTIONS = ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
_GPT2_TOKENS = dict.fromkeys(["bos_token", "eos_token", "unk_token"], END_OF_TEXT)

_Edges = tuple[list[str], list[str]]  # the tokens before and after a text


@dataclass(frozen=True)
class AddedToken:
    """A token that is cut out of the text before the rest is split."""

    id: int
    takes_space_before: bool = False
    takes_space_after: bool = False
    whole_word: bool = False
    normalized: bool = False  # looked for after the others, in the normalized text
    special: bool = False  # plain text unless the caller allows it

    @classmethod
    def described(cls, id_: int, entry: Mapping[str, Any], special: bool) -> "AddedToken":
        options = (bool(entry.get(name)) for name in ("lstrip", "rstrip", "single_word"))
        before, after, whole = options
        return cls(id_, before, after, whole, bool(entry.get("normalized")), special)


class SpecialTokens(NamedTuple):
    """What a tokenizer has for the edges of a text."""

    start: int | None = None
    end: int | None = None
    end_of_text: int | None = None  # serves as both where the settings name neither
    pad: int | None = None
    before: tuple[int, ...] = ()  # what transformers puts before every text
    after: tuple[int, ...] = ()
    max_tokens: int | None = None  # where transformers cuts a text, if it is asked to
    cuts_start: bool = False
    added: Mapping[int, str] = {}  # all the tokens that are no ordinary text
    named: Mapping[str, str] = {}  # such as "eos_token", for a chat template


@dataclass(frozen=True)
class TokenizerSpec:
    steps: Json  # as in a tokenizer.json: normalizer, pre_tokenizer, model and decoder
    added: dict[str, AddedToken]
    specials: SpecialTokens
    caution: str | None  # what the user should know of how the files were read


def read_spec(files: Mapping[str, bytes]) -> TokenizerSpec:
    settings = read_settings(files)
    name = (settings.get("tokenizer_class") or classes.GPT2_CLASS).removesuffix("Fast")
    if "tokenizer.json" in files:
        file = parse(files, "tokenizer.json")
        file["model"].setdefault("type", _model_type(file["model"]))
    else:
        name, file = _read_separate_files(files, name, settings)
    known = classes.CLASSES.get(name)
    written = {key: file.get(key) for key in ("normalizer", "pre_tokenizer", "model", "decoder")}
    byte_level = any(steps(file.get("pre_tokenizer"), "ByteLevel"))
    if known and (known.model_type, known.byte_level) == (file["model"]["type"], byte_level):
        built = known.build(file, settings)
        settings, roles = {**known.tokens, **settings}, known.edges
        caution = _dropped(name, written) if known.byte_level else None
    else:
        built, caution = written, None if name in _PLAIN_CLASSES else _unfollowed(name, bool(known))
        roles = None
    edges: _Edges
    if roles:
        edges = _by_role(settings, *roles)
    elif "tokenizer.json" in files:  # beside that file, only its post-processor counts
        edges = _template(file.get("post_processor"))
    else:
        wanted = (role if settings.get(f"add_{role}_token") else None for role in ("bos", "eos"))
        edges = _by_role(settings, *wanted)
    added = _added_tokens(files, file, settings)
    specials = _specials(file, settings, added, edges)._replace(named=_named(name, settings))
    return TokenizerSpec(built, added, specials, caution)


def is_gpt2s_kind(pipeline: Json) -> bool:
    """Byte-level BPE on GPT-2's words, with nothing more."""
    model, splitter = pipeline["model"], pipeline.get("pre_tokenizer") or {}
    return (
        model["type"] == "BPE"
        and not any(model.get(option) for option in _BPE_OPTIONS)
        and not pipeline.get("normalizer")
        and splitter.get("type") == "ByteLevel"
        and bool(splitter.get("use_regex", True))
    )


def _model_type(model: Json) -> str:
    """Older files leave it out."""
    if isinstance(model["vocab"], list):
        return "Unigram"
    if "merges" in model:
        return "BPE"
    return "WordPiece" if "continuing_subword_prefix" in model else "WordLevel"


def _read_separate_files(files: Mapping[str, bytes], name: str, settings: Json) -> tuple[str, Json]:
    """The class that reads them, and what a tokenizer.json would hold."""
    if "vocab.json" in files:
        lines = files["merges.txt"].decode("utf-8-sig").splitlines()
        merges = [line for line in lines if line and not line.startswith("#version")]
        file = {"model": {"vocab": parse(files, "vocab.json"), "merges": merges}}
        return name, classes.CLASSES[classes.GPT2_CLASS].build(file, settings)
    if name not in (classes.BERT_CLASS, classes.GPT2_CLASS, *_PLAIN_CLASSES):
        raise ValueError(
            f"its vocab.txt is for {name}, but only {classes.BERT_CLASS}'s can be read; make ids "
            "with transformers' tokenizer, and pass them to generate_ids or score_ids"
        )
    # A token may be a character at which splitlines would split.
    lines = files["vocab.txt"].decode("utf-8-sig").removesuffix("\n").split("\n")
    ids = {line.removesuffix("\r"): id_ for id_, line in enumerate(lines)}
    return classes.BERT_CLASS, {"model": {"type": "WordPiece", "vocab": ids}}


def _dropped(name: str, written: Json) -> str | None:
    if is_gpt2s_kind(written):
        return None
    return (
        f"its class is {name}, which in transformers 5, and so here, ignores the normalizer and "
        "splitting rules of its tokenizer.json. If the model was trained with those, pass "
        "tokenizer= (--tokenizer) the path of that file"
    )


def _unfollowed(name: str, known: bool) -> str:
    reason = "does not fit its vocabulary" if known else "gptkern does not know"
    return (
        f"its class is {name}, which {reason}, so its files are followed as they are written, and "
        f"transformers may give other ids. If that is right, set tokenizer_class to "
        f"{classes.AS_WRITTEN} in {SETTINGS}"
    )


def _ids_of(model: Json) -> Mapping[str, int]:
    if model["type"] == "Unigram":
        return {piece: id_ for id_, (piece, _) in enumerate(model["vocab"])}
    ids: Mapping[str, int] = model["vocab"]
    return ids


def _added_tokens(files: Mapping[str, bytes], file: Json, settings: Json) -> dict[str, AddedToken]:
    ids = _ids_of(file["model"])
    named = {entry["content"]: entry for entry in named_tokens(settings)}
    entries = [
        {"id": id_, "content": text, "normalized": text not in named}
        for text, id_ in parse(files, "added_tokens.json").items()
    ]
    entries += file.get("added_tokens", [])
    described = settings.get("added_tokens_decoder", {})
    entries += [{**entry, "id": int(id_)} for id_, entry in described.items()]

    # Fine-tuned GPT-2s are prompted with the tokens that were added to them, special or not.
    always = is_gpt2s_kind(file)
    added = {}
    for entry in entries:
        text = entry["content"]
        special = text == END_OF_TEXT or (not always and (entry.get("special") or text in named))
        added[text] = AddedToken.described(ids.get(text, entry["id"]), entry, bool(special))
    for text, entry in {END_OF_TEXT: {}, **named}.items():
        if text in ids:
            added.setdefault(text, AddedToken.described(ids[text], entry, True))
    added.pop("", None)
    return added


def _specials(
    file: Json, settings: Json, added: Mapping[str, AddedToken], edges: _Edges
) -> SpecialTokens:
    def first_known(*texts: str | None) -> int | None:
        return next((added[text].id for text in texts if text and text in added), None)

    before, after = _template(file.get("post_processor"))
    bos, cls, eos, sep, pad = (
        content(settings.get(f"{role}_token")) for role in ("bos", "cls", "eos", "sep", "pad")
    )
    # GPT-2's class has end-of-text for both, so a [CLS] that was added to it starts nothing.
    if END_OF_TEXT in added:
        cls = sep = None
    first, last = (tuple(added[text].id for text in texts if text in added) for texts in edges)
    length = settings.get("model_max_length")
    return SpecialTokens(
        start=first_known(bos, cls, *before[:1]),
        end=first_known(eos, sep, *after[-1:]),
        end_of_text=first_known(END_OF_TEXT),
        pad=first_known(pad),
        before=first,
        after=last,
        max_tokens=length if isinstance(length, int) and length > 0 else None,
        cuts_start=settings.get("truncation_side") == "left",
        added={token.id: text for text, token in added.items()},
    )


def _named(name: str, settings: Json) -> dict[str, str]:
    """A model may have roles of its own, such as "eot_token"."""
    usual = _GPT2_TOKENS if name == classes.GPT2_CLASS else {}
    tokens = {key: value for key, value in (usual | settings).items() if key.endswith("_token")}
    if isinstance(extra := settings.get("extra_special_tokens"), dict):
        tokens |= extra
    texts = {role: content(one) for role, one in tokens.items() if isinstance(one, str | dict)}
    return {role: text for role, text in texts.items() if text}


def _by_role(settings: Json, *roles: str | None) -> _Edges:
    before, after = (
        [content(settings.get(f"{role}_token")) or END_OF_TEXT] if role else [] for role in roles
    )
    return before, after


def _template(processor: Json | None) -> _Edges:
    for step in steps(processor, "TemplateProcessing"):
        parts = [part.get("SpecialToken", {}).get("id") for part in step["single"]]
        return parts[: parts.index(None)], parts[parts.index(None) + 1 :]
    for step in (*steps(processor, "BertProcessing"), *steps(processor, "RobertaProcessing")):
        return step["cls"][:1], step["sep"][:1]
    return [], []
