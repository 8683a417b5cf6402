"""Loading and saving. A model is loaded once it has answered, since mapping reads nothing."""

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bench.timing import seconds_of
from bench.wide import OWN_SECONDS, SAME_LIBRARY, TINY, Call, Case, rows
from gptkern import GPT2, convert, load_config, load_weights

MODELS = {"a tiny model": TINY, "the model": None}


def _theirs(case: Case) -> Any:
    return type(case.model)


def _answer(case: Case, model: Any) -> Any:
    if case.ours:
        return model([1, 2])
    import torch

    with torch.inference_mode():
        return model.eval()(torch.tensor([[1, 2]])).logits


@rows("from_pretrained, {}", *MODELS, against="transformers")
def load(case: Case, name: str) -> Call:
    case = case.on(MODELS[name])
    if case.ours:
        return lambda: _answer(case, GPT2.from_pretrained(case.source, threads=case.threads))
    return lambda: _answer(case, _theirs(case).from_pretrained(case.source))


@rows("from_state_dict, {}", *MODELS, against="transformers")
def from_state_dict(case: Case, name: str) -> Call:
    """Each side copies the weights."""
    case = case.on(MODELS[name])
    if case.ours:
        config, weights = load_weights(case.source)
        make = partial(GPT2.from_state_dict, weights, config=config, threads=case.threads)
        return lambda: _answer(case, make())
    weights = case.model.transformer.state_dict()
    make = partial(_theirs(case).from_pretrained, None, config=case.model.config)
    return lambda: _answer(case, make(state_dict={k: v.clone() for k, v in weights.items()}))


@rows("GPT2.random, {}", *MODELS, against="transformers", same=False, warm_up=False)
def random(case: Case, name: str) -> Call:
    case = case.on(MODELS[name])
    make = partial(GPT2.random, threads=case.threads) if case.ours else _theirs(case)
    return partial(make, case.model.config)


@rows("load_weights, {}", *MODELS, against="safetensors", lead=SAME_LIBRARY, same=False)
def weights(case: Case, name: str) -> Call:
    case = case.on(MODELS[name])
    if case.ours:
        return partial(load_weights, case.source)
    from safetensors.numpy import load_file

    return partial(load_file, case.file("model.safetensors"))


@rows("load_config, {}", *MODELS, against="load_weights", lead=1)
def config(case: Case, name: str) -> Call:
    """It checks every weight, which no peer's reader of a config does."""
    return partial(load_config if case.ours else load_weights, case.on(MODELS[name]).source)


def _writing(case: Case, write: Callable[[Path], object]) -> Call:
    """Until the files are on disk, where gptkern waits for them to be."""

    def write_and_sync(folder: Path) -> None:
        write(folder)
        for path in [] if case.ours else folder.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())

    def seconds() -> float:
        took = seconds_of(partial(write_and_sync, folder := case.folder()))
        shutil.rmtree(folder)
        return took

    return seconds


_WRITING = {"against": "transformers", "lead": SAME_LIBRARY, "measure": OWN_SECONDS}


@rows("save, {}", *MODELS, **_WRITING)
def save(case: Case, name: str) -> Call:
    case = case.on(MODELS[name])
    return _writing(case, case.model.save if case.ours else case.model.save_pretrained)


@rows("convert, {}", *MODELS, **_WRITING)
def conversion(case: Case, name: str) -> Call:
    case = case.on(MODELS[name])
    if case.ours:
        return _writing(case, partial(convert, case.source))
    load = partial(_theirs(case).from_pretrained, case.source)
    return _writing(case, lambda folder: load().save_pretrained(folder))
