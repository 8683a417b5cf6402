"""Loading and saving. A model is loaded once it has answered, since mapping reads nothing."""

from functools import partial
from typing import Any

from bench.wide import SAME_LIBRARY, TINY, Call, Case, rows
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


@rows("load_config, {}", *MODELS, against="transformers", same=False)
def config(case: Case, name: str) -> Call:
    case = case.on(MODELS[name])
    return partial(load_config if case.ours else case.model.config.from_pretrained, case.source)


@rows("save, {}", *MODELS, against="transformers", lead=SAME_LIBRARY, same=False, warm_up=False)
def save(case: Case, name: str) -> Call:
    case = case.on(MODELS[name])
    write = case.model.save if case.ours else case.model.save_pretrained
    return lambda: write(case.folder())


@rows("convert, {}", *MODELS, against="transformers", lead=SAME_LIBRARY, same=False, warm_up=False)
def conversion(case: Case, name: str) -> Call:
    case = case.on(MODELS[name])
    if case.ours:
        return lambda: convert(case.source, case.folder())
    load = _theirs(case).from_pretrained
    return lambda: load(case.source).save_pretrained(case.folder())
