"""A checkpoint's tokenizer, built when it is first needed, and its start and end tokens."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from gptkern._base.errors import CheckpointError, NotInCheckpointError
from gptkern._base.notes import note
from gptkern._base.paths import DEFAULT_MODEL, Source, as_path
from gptkern._base.text import END_OF_TEXT
from gptkern._checkpoints.characters import files_for_characters, files_for_meta
from gptkern._checkpoints.files import read_text_file, reading
from gptkern._checkpoints.hub import HubRepository
from gptkern._checkpoints.learnt_vocabulary import files_for_texts
from gptkern._checkpoints.places import Folder, Place, locate
from gptkern._checkpoints.tokenizer_files import (
    FILE_NAMES,
    SENTENCEPIECE_NAMES,
    SETTINGS_NAMES,
    read_file,
    read_files,
)
from gptkern._text import classes
from gptkern._text.settings import named_tokens, read_settings, with_class
from gptkern._text.spec import SpecialTokens, TokenizerSpec, read_spec
from gptkern.config import Config
from gptkern.tokenizer import Tokenizer

_GPT2_VOCAB_SIZES = (50257, 50304)  # as it is, and padded to a multiple of 64
GPT2_EOT_ID = 50256  # which transformers writes in any config.json unless told otherwise
_GPT2_EOT_ENTRY = re.compile(rb'"<\|endoftext\|>": ?50256\b')


class TokenizerSource:
    """The files of a place. Those at hand are read at once, since a folder may not stay."""

    def __init__(self, name: object, place: Place | None) -> None:
        self.overruled_start: int | None = None  # config.json's, where the tokenizer's differs
        self._name = str(name)
        self._place = place
        self._tokenizer: Tokenizer | None = None
        self._spec: TokenizerSpec | None = None  # kept until the tokenizer is built from it
        self._specials: SpecialTokens | None = None
        self._fits = False
        self._files = {} if place is None else read_files(place, download=False)
        self._may_lack_files = isinstance(place, HubRepository)
        if isinstance(place, HubRepository) and place.is_openais:  # either form of theirs is whole
            self._specials = SpecialTokens(end_of_text=GPT2_EOT_ID)
            self._may_lack_files = not self._files

    @classmethod
    def given(cls, tokenizer: Tokenizer | Source) -> "TokenizerSource":
        """From the argument `tokenizer=`."""
        name = "the given tokenizer" if isinstance(tokenizer, Tokenizer) else tokenizer
        if not isinstance(tokenizer, Tokenizer):
            as_path("tokenizer", tokenizer, "a Tokenizer, a hub name, a folder or a file")
            tokenizer = read_tokenizer(locate(tokenizer))
        source = cls(name, None)
        source._tokenizer, source._files = tokenizer, tokenizer._files
        source._specials = tokenizer._specials
        return source

    @classmethod
    def alone(
        cls, name: object, config: Config, given: Tokenizer | Source | None = None
    ) -> "TokenizerSource":
        """For weights that come alone: GPT-2's tokenizer, if they have its vocabulary."""
        if given is not None:
            source = cls.given(given)
            source.load_for(config)
            return source
        if config.vocab_size not in _GPT2_VOCAB_SIZES:
            return cls(name, None)
        return cls(name, HubRepository(DEFAULT_MODEL, None))

    @property
    def at_hand(self) -> bool:
        return bool(self._files)

    def files(self) -> Mapping[str, bytes]:
        """Downloads those that are missing. Empty if there is no tokenizer."""
        if self._may_lack_files and self._place is not None:
            try:
                self._files = read_files(self._place, download=True)
            except CheckpointError as error:
                if not self._files and str(self._place) == self._name:
                    raise
                if not self._files:
                    raise CheckpointError(
                        f"{self._name} has no tokenizer, so it takes GPT-2's unless given "
                        f"tokenizer= (--tokenizer); {error}"
                    ) from error
                note(
                    f"{self._name}: the hub could not be asked whether its tokenizer has more "
                    f"files than the cached {', '.join(self._files)}; run once with a network"
                )
            self._may_lack_files = False
        return self._files

    def settle(self, config: Config, *, chosen: bool) -> Config:
        """`preferred`, with notes, for a config from a file. Ids that a caller chose stay."""
        if self._tokenizer is not None:
            self.load_for(config)
        if chosen or (config.bos_id == config.eos_id == GPT2_EOT_ID and self._has_gpt2s_specials()):
            return config
        settled = self.preferred(config)
        pairs = {"start": (config.bos_id, settled.bos_id), "end": (config.eos_id, settled.eos_id)}
        stated = _first(config.bos_id, config.eos_id)
        if changes := [
            f"its {role} token is the tokenizer's, {new}, not config.json's, {old}"
            for role, (old, new) in pairs.items()
            if old != new
        ]:
            note(f"{self._name}: {'; '.join(changes)}")
        elif (
            stated == GPT2_EOT_ID == self.bos_id(settled)
            and self.at_hand
            and stated not in self._ids(config)
        ):
            note(
                f"{self._name}: its tokenizer gives the model no start token, so texts start with "
                f"config.json's {stated}, which may be an ordinary word; set bos_token_id there"
            )
        if stated is not None and stated != self.bos_id(settled):
            self.overruled_start = stated
        return settled

    def preferred(self, config: Config) -> Config:
        """The config, with the tokenizer's start and end tokens where those win over a file's."""
        if (config.bos_id, config.eos_id) == (None, None):
            return config
        start, end, end_of_text = self._ids(config)
        # Where the settings name no token, config.json's counts, unless it is a leftover: the
        # default, or one ordinary token in both roles.
        leftovers: set[int | None] = {GPT2_EOT_ID}
        if config.bos_id == config.eos_id and end_of_text is not None:
            leftovers |= {config.eos_id}.difference(self.specials().added)
        meant_start, meant_end = (
            None if id_ in leftovers else id_ for id_ in (config.bos_id, config.eos_id)
        )
        eos_id = _first(end, meant_end, end_of_text, config.eos_id)
        bos_id = _first(start, meant_start, eos_id, config.bos_id)
        return dataclasses.replace(
            config,
            bos_id=None if config.bos_id is None else bos_id,
            eos_id=None if config.eos_id is None else eos_id,
        )

    def eos_id(self, config: Config) -> int | None:
        """The config's, or else the tokenizer's if the model has that id."""
        return _first(*self._ids(config)[1:]) if config.eos_id is None else config.eos_id

    def bos_id(self, config: Config) -> int | None:
        if config.bos_id is not None:
            return config.bos_id
        return _first(self._ids(config)[0], self.eos_id(config))

    def specials(self) -> SpecialTokens:
        """Never fails, and builds no tokenizer, since work on ids needs these too."""
        if self._specials is None:
            try:
                self._specials = self._read().specials if self.files() else SpecialTokens()
            except CheckpointError as error:
                note(f"only the config gives the start and end tokens, because of this: {error}")
                self._specials = SpecialTokens()
        return self._specials

    def load(self) -> Tokenizer:
        if self._tokenizer is None:
            if not self.files():
                raise NotInCheckpointError(
                    f"{self._name} has no tokenizer (tokenizer.json, vocab.json with merges.txt, "
                    "or vocab.txt), so it takes only ids; for text pass tokenizer= (--tokenizer) a "
                    f"folder, nanoGPT's meta.pkl, or a hub name such as {DEFAULT_MODEL}"
                )
            self._tokenizer = _build(self._name, self._files, self._read())
            self._spec, self._specials = None, self._tokenizer._specials
        return self._tokenizer

    def load_for(self, config: Config) -> Tokenizer:
        """Refuses a tokenizer that is far too small to be this model's."""
        tokenizer = self.load()
        if not self._fits:
            sizes = (
                f"{self._name}: the tokenizer has {tokenizer.vocab_size:,} tokens and the model "
                f"{config.vocab_size:,} ids"
            )
            advice = "pass tokenizer= (--tokenizer) the one that the model was trained with"
            if 100 * tokenizer.vocab_size < config.vocab_size:
                raise NotInCheckpointError(f"{sizes}, so it is not this model's; {advice}")
            if 2 * tokenizer.vocab_size < config.vocab_size:
                note(f"{sizes}; if it is not this model's, {advice}")
            self._fits = True
        return tokenizer

    def _ids(self, config: Config) -> list[int | None]:
        """Start, end and end-of-text, where the model has them."""
        specials = self.specials()
        ids = specials.start, specials.end, specials.end_of_text
        return [id_ if type(id_) is int and 0 <= id_ < config.vocab_size else None for id_ in ids]

    def _read(self) -> TokenizerSpec:
        spec = self._spec = self._spec or _read_spec(self._name, self._files)
        return spec

    def _has_gpt2s_specials(self) -> bool:
        """Tells without parsing the vocabulary, which would slow the loading of every GPT-2."""
        if self._specials is None:
            with suppress(CheckpointError), _understanding(self._name):
                files = self.files()
                named = {token["content"] for token in named_tokens(read_settings(files))}
                vocabulary = files.get("tokenizer.json") or files.get("vocab.json", b"")
                return named <= {END_OF_TEXT} and bool(_GPT2_EOT_ENTRY.search(vocabulary))
        return False


def read_tokenizer(place: Place | Path) -> Tokenizer:
    if isinstance(place, Path) and place.name in FILE_NAMES and place.name != "tokenizer.json":
        place = Folder(place.parent)
    if not isinstance(place, Path):
        return TokenizerSource(place, place).load()
    content = read_text_file(place)
    with reading(place):
        if place.suffix == ".pkl":
            files = files_for_meta(content)
        else:
            beside = SETTINGS_NAMES if place.name == "tokenizer.json" else ()
            paths = filter(Path.is_file, map(place.with_name, beside))
            files = {path.name: read_file(path) for path in paths}
            files = with_class({**files, "tokenizer.json": content}, classes.AS_WRITTEN)
    return _build(place, files, _read_spec(place, files))


def character_tokenizer(characters: Iterable[str], end_of_text: bool = False) -> Tokenizer:
    """A token for each of these different characters, in order, and maybe one to end texts."""
    tokens = [*characters, *[END_OF_TEXT] * end_of_text]
    files = files_for_characters({text: id_ for id_, text in enumerate(tokens)}, END_OF_TEXT)
    return _build("the characters", files, _read_spec("the characters", files))


def learnt_tokenizer(texts: Sequence[str], size: int) -> Tokenizer:
    """One of GPT-2's kind, with at most so many tokens."""
    files = files_for_texts(texts, size)
    return _build("the learnt vocabulary", files, _read_spec("the learnt vocabulary", files))


def _first(*ids: int | None) -> int | None:
    return next((id_ for id_ in ids if id_ is not None), None)


def _read_spec(name: object, files: Mapping[str, bytes]) -> TokenizerSpec:
    if not {"tokenizer.json", "vocab.json", "vocab.txt"} & set(files):
        model = next(file for file in SENTENCEPIECE_NAMES if file in files)
        with _understanding(name):
            stated = read_settings(files).get("tokenizer_class")
        call = f"AutoTokenizer.from_pretrained({str(name)!r})"
        if not stated:
            path = str(Path(str(name), model))
            call = f"{classes.AS_WRITTEN}.from_pretrained({str(name)!r}, vocab_file={path!r})"
        raise CheckpointError(
            f"{name}: its tokenizer is only a SentencePiece {model}. Convert it once, with "
            f"transformers, sentencepiece and protobuf installed: `transformers.{call}"
            ".save_pretrained('tokenizer')`. Then pass tokenizer='tokenizer' (--tokenizer)"
        )
    with _understanding(name):
        return read_spec(files)


def _build(name: object, files: Mapping[str, bytes], spec: TokenizerSpec) -> Tokenizer:
    with _understanding(name):
        tokenizer = Tokenizer(spec, files)
    if spec.caution:
        note(f"{name}: {spec.caution}")
    return tokenizer


@contextmanager
def _understanding(name: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise CheckpointError(f"{name}: its tokenizer cannot be read: {error}") from error
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"{name}: its tokenizer's files are malformed ({error!r})") from error
