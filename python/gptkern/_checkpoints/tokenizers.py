"""Finds a tokenizer's files, and builds the tokenizer when it is first needed."""

from collections.abc import Mapping
from pathlib import Path

from gptkern._base.errors import CheckpointError, NotInCheckpointError
from gptkern._checkpoints import nanogpt
from gptkern._checkpoints.files import read_text_file, reading
from gptkern._checkpoints.hub import HubRepository
from gptkern._checkpoints.places import DEFAULT_MODEL, Folder, Place, Source, as_path, locate
from gptkern._text.vocabulary import read_vocabulary
from gptkern.config import Config
from gptkern.tokenizer import Tokenizer

_OPTIONAL_NAMES = ("added_tokens.json", "tokenizer_config.json", "special_tokens_map.json")
FILE_NAMES = ("tokenizer.json", "vocab.json", "merges.txt", *_OPTIONAL_NAMES)

_GPT2_VOCAB_SIZES = (50257, 50304)  # as it is, and padded to a multiple of 64
_GPT2_EOT_ID = 50256


class TokenizerSource:
    """The files of a place. Those at hand are read at once, since a folder may not stay."""

    def __init__(self, name: object, place: Place | None, *, eot_id: int | None = None) -> None:
        self._name = str(name)
        self._place = place
        self._eot_id = eot_id
        self._tokenizer: Tokenizer | None = None
        self._files = {} if place is None else _read_files(place, download=False)

    @classmethod
    def given(cls, tokenizer: Tokenizer | Source) -> "TokenizerSource":
        """From the argument `tokenizer=`."""
        if not isinstance(tokenizer, Tokenizer):
            as_path("tokenizer", tokenizer, "a Tokenizer, a hub name, a folder or a file")
            tokenizer = load_tokenizer(tokenizer)
        source = cls(tokenizer, None)
        source._tokenizer, source._files = tokenizer, tokenizer._vocabulary.files
        return source

    @classmethod
    def alone(
        cls, name: object, config: Config, given: Tokenizer | Source | None = None
    ) -> "TokenizerSource":
        """For weights that come alone: GPT-2's tokenizer, if they have its vocabulary."""
        if given is not None:
            return cls.given(given)
        if config.vocab_size not in _GPT2_VOCAB_SIZES:
            return cls(name, None)
        return cls(name, HubRepository(DEFAULT_MODEL, None), eot_id=_GPT2_EOT_ID)

    @property
    def at_hand(self) -> bool:
        return bool(self._files)

    def files(self) -> Mapping[str, bytes]:
        """Downloads them if need be. Empty if there is no tokenizer."""
        if not self._files and self._place is not None:
            try:
                self._files = _read_files(self._place, download=True)
            except CheckpointError as error:
                if str(self._place) == self._name:
                    raise
                raise CheckpointError(
                    f"{self._name} has no tokenizer, so it takes GPT-2's unless given tokenizer= "
                    f"(--tokenizer); {error}"
                ) from error
        return self._files

    def eos_id(self, config: Config) -> int | None:
        """The config's, or else end-of-text if the model has that id. Needs no network."""
        if config.eos_id is not None:
            return config.eos_id
        eot_id = self.load().eot_id if self._eot_id is None and self.at_hand else self._eot_id
        return eot_id if eot_id is not None and eot_id < config.vocab_size else None

    def bos_id(self, config: Config) -> int | None:
        return self.eos_id(config) if config.bos_id is None else config.bos_id

    def load(self) -> Tokenizer:
        if self._tokenizer is None:
            if not self.files():
                raise NotInCheckpointError(
                    f"{self._name} has no tokenizer (tokenizer.json, or vocab.json and "
                    "merges.txt), so it takes only ids; for text pass tokenizer= (--tokenizer) a "
                    f"folder, nanoGPT's meta.pkl, or a hub name such as {DEFAULT_MODEL}"
                )
            self._tokenizer = _build(self._name, self._files)
        return self._tokenizer


def load_tokenizer(source: Source = DEFAULT_MODEL, *, revision: str | None = None) -> Tokenizer:
    """The tokenizer of a hub model or a folder, or that in a tokenizer.json or a meta.pkl."""
    place = locate(source, revision)
    if isinstance(place, Path) and place.name in ("vocab.json", "merges.txt"):
        place = Folder(place.parent)
    if not isinstance(place, Path):
        return TokenizerSource(place, place).load()
    content = read_text_file(place)
    if place.suffix != ".pkl":
        return _build(place, {"tokenizer.json": content})
    with reading(place):
        return _build(place, nanogpt.character_tokenizer_files(content))


def _read_files(place: Place, *, download: bool) -> Mapping[str, bytes]:
    # These come first, or an interrupted download would pass for a tokenizer that has none.
    for name in _OPTIONAL_NAMES:
        place.find(name, download=download)
    first = place.find("tokenizer.json", "vocab.json", download=download)
    if first is None:
        return {}
    if first.name == "vocab.json" and not place.find("merges.txt", download=download):
        return {}
    paths = {name: place.find(name, download=False) for name in FILE_NAMES}
    return {name: read_text_file(path) for name, path in paths.items() if path}


def _build(name: object, files: Mapping[str, bytes]) -> Tokenizer:
    try:
        return Tokenizer(read_vocabulary(files))
    except ValueError as error:
        raise CheckpointError(f"{name}: its tokenizer cannot be read: {error}") from error
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"{name}: its tokenizer's files are malformed ({error!r})") from error
