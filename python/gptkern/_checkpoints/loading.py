"""Opens a checkpoint: has its weights read and checked, and adds its adapter and tokenizer."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Unpack

from gptkern._base import checks
from gptkern._base.errors import CheckpointError
from gptkern._base.notes import note
from gptkern._base.options import takes
from gptkern._base.paths import DEFAULT_MODEL, Source
from gptkern._checkpoints import formats, generation_config, huggingface
from gptkern._checkpoints.adapters import Adapter
from gptkern._checkpoints.checkpoint import Checkpoint, Origin, Tensor, source_of
from gptkern._checkpoints.config_inference import infer_config
from gptkern._checkpoints.files import read_json_object, reading
from gptkern._checkpoints.hub import HubRepository
from gptkern._checkpoints.layout import Layout, Stored
from gptkern._checkpoints.location import WEIGHT_FILES, Location
from gptkern._checkpoints.options import Architecture, Loading, Locating, Reading
from gptkern._checkpoints.places import Place, locate
from gptkern._checkpoints.tensors import gather, weights_only
from gptkern._checkpoints.tokenizers import TokenizerSource, read_tokenizer
from gptkern.config import Config
from gptkern.tokenizer import Tokenizer


@takes(Reading)
def load_weights(
    source: Source = DEFAULT_MODEL, **options: Unpack[Reading]
) -> tuple[Config, dict[str, NDArray[np.float32]]]:
    """Any checkpoint's config, and its float32 tensors under Hugging Face's names.

    Block matrices are (in, out). A tied head, and biases that the model lacks, are left out.
    `GPT2.from_state_dict` gives a model made of either the checkpoint's tokenizer.
    """
    checkpoint = open_checkpoint(source, **options)
    weights = checkpoint.weights()
    return dataclasses.replace(checkpoint.config, _source=weights.source), weights


@takes(Loading)
def load_config(source: Source = DEFAULT_MODEL, **options: Unpack[Loading]) -> Config:
    """Any checkpoint's config. Its files are fetched and checked, but no model is made of them."""
    return open_checkpoint(source, **options).config


@takes(Locating)
def load_tokenizer(source: Source = DEFAULT_MODEL, **options: Unpack[Locating]) -> Tokenizer:
    """The tokenizer of a hub model or a folder, or that in a tokenizer.json or a meta.pkl.

    A tokenizer.json that is named itself is followed as written, whatever its class would ignore.
    """
    return read_tokenizer(locate(source, **options))


@takes(Loading)
def open_checkpoint(source: Source, **options: Unpack[Loading]) -> Checkpoint:
    location = Location.of(source, options["revision"], options["subfolder"], options["filename"])
    tokens = None if options["tokenizer"] is None else TokenizerSource.given(options["tokenizer"])
    given = None if options["adapter"] is None else Adapter.given(options["adapter"])
    checkpoint = _open_with_adapter(location, given, options, tokens)
    # Last, since the start and end tokens may be ones that an adapter added.
    chosen = huggingface.has_chosen_ids(checkpoint.settings, checkpoint.config)
    config, ends = checkpoint.config, checkpoint.settings.get("eos_token_id")
    if isinstance(ends, list) and not chosen:  # any of them may be the tokenizer's
        preferred = checkpoint.tokenizer.preferred(config).eos_id
        config = dataclasses.replace(config, eos_id=preferred) if preferred in ends else config
    config = checkpoint.tokenizer.settle(config, chosen=chosen)
    return dataclasses.replace(checkpoint, config=config)


def open_state_dict(
    mapping: Mapping[str, Any],
    config: Config | None,
    stated: Architecture,
    tokenizer: Tokenizer | Source | None,
) -> Checkpoint:
    if not isinstance(mapping, Mapping):
        raise TypeError(f"mapping must map names to tensors, not be {checks.describe(mapping)}")
    if config is not None:
        checks.instance("config", config, Config)
    name = "the state dict"
    with reading(name):
        stored, layout = formats.recognise(mapping)
    if config is not None:
        layout = dataclasses.replace(layout, stated=dataclasses.asdict(config), guess=None)
    found, tensors = _check(name, stored, layout, stated)
    if not (source := source_of(config or found, mapping)):
        return Checkpoint(found, tensors, TokenizerSource.alone(name, found, tokenizer))
    tokens = (
        source.tokenizer if tokenizer is None else TokenizerSource.alone(name, found, tokenizer)
    )
    if found.eos_id not in (None, source.config.eos_id):
        source = generation_config.without_ends(source)
    return Checkpoint(found, tensors, tokens, source.settings, generation=source.generation)


def _open_with_adapter(
    location: Location, given: Adapter | None, stated: Architecture, tokens: TokenizerSource | None
) -> Checkpoint:
    own = location.own_adapter(note_unused=given is None)
    if own and given and not own.is_at(given.place):
        raise CheckpointError(
            f"{location.place} has an adapter of its own; to add one, `gptkern convert` it first"
        )
    if own and not location.has_model():
        tokens = tokens or _tokenizer_in(filter(None, [location.place, location.root]))
        return own.applied_to(_open_base(own, stated, tokens))
    if given:
        return given.applied_to(
            _open_model(location, stated, tokens or _tokenizer_in([given.place]))
        )
    model = _open_model(location, stated, tokens)
    return own.applied_to(model) if own else model


def _open_model(
    location: Location, stated: Architecture, tokens: TokenizerSource | None
) -> Checkpoint:
    place = location.place
    if isinstance(place, HubRepository) and not location.filename:
        _read_settings(place)  # refuses another architecture before its weights are downloaded
    path = location.weights()
    stored, layout = formats.read_model(place, path)

    # Other formats speak for themselves, so a config.json beside one of their files is not theirs.
    settings = None
    if (not layout.stated or path.name in WEIGHT_FILES) and (declared := _read_settings(place)):
        settings, layout = declared
    config, tensors = _check(location if place.commit else path, stored, layout, stated)

    if tokens is None and location.root:  # the steps of one training run often share a tokenizer
        tokens = _tokenizer_in([place, location.root])
    own = tokens or TokenizerSource(
        location, None if location.is_file and settings is None else place
    )
    if isinstance(place, HubRepository) and place.went_online:
        own.files()  # so that the next run needs no network
    if settings is None and not own.at_hand:
        own = TokenizerSource.alone(location, config)
    generation = generation_config.read(place, config) if settings else {}
    origin = Origin(str(location), place.commit)
    return Checkpoint(config, tensors, own, settings or {}, origin, generation)


def _open_base(
    adapter: Adapter, stated: Architecture, tokens: TokenizerSource | None
) -> Checkpoint:
    advice = "give the base model as the source, and this as adapter= (--adapter)"
    if not adapter.settings.base:
        raise CheckpointError(f"{adapter.place}: this adapter names no base model; {advice}")
    digest = adapter.base_digest()
    try:
        location = Location.of(*adapter.base())
        if location.own_adapter(note_unused=False):
            raise CheckpointError(f"{location} holds an adapter too")
        base = _open_model(location, stated, tokens)
    except CheckpointError as error:
        raise type(error)(
            f"{adapter.place}: this adapter's base model cannot be opened ({error}). An adapter "
            f"that was moved without its base must be given it: {advice}"
        ) from error
    if digest and digest != base.digest(""):
        raise CheckpointError(
            f"{adapter.place}: the weights in {location} are not those that this adapter was "
            f"trained on. If its base is elsewhere, or to use these all the same, {advice}"
        )
    return base


def _tokenizer_in(places: Iterable[Place]) -> TokenizerSource | None:
    """The first that these folders of one source have. With no network, the cache decides."""
    for place in places:
        tokens = TokenizerSource(place, place)
        try:
            tokens.files()
        except CheckpointError:
            if not isinstance(place, HubRepository) or place.went_online:
                raise
            note(f"the hub could not be asked whether {place} has a tokenizer; none is cached")
        if tokens.at_hand:
            return tokens
    return None


def _check(
    source: object, stored: Stored, layout: Layout, stated: Architecture
) -> tuple[Config, dict[str, Tensor]]:
    with reading(source):
        weights = weights_only(stored, layout)
        config = infer_config(source, weights, layout, stated["n_heads"])
        tensors = gather(weights, layout, config)
    if stated["activation"]:
        return dataclasses.replace(config, activation=stated["activation"]), tensors
    if layout.guess:
        note(f"{source} {layout.guess}")
    return config, tensors


def _read_settings(place: Place) -> tuple[dict[str, Any], Layout] | None:
    if not (path := place.find("config.json")):
        return None
    settings = read_json_object(path)
    if not huggingface.matches(settings):
        return None
    with reading(path):
        return huggingface.carried(settings, place), huggingface.layout(settings)
