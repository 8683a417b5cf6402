"""Activations, hooks, traces and embeddings."""

from functools import partial
from typing import Any

import numpy as np

from bench.runtimes import batches
from bench.wide import AT_THE_ROOF, Call, Case, rows


def _body(case: Case, ids: Any, **options: bool) -> Any:
    import torch

    with torch.inference_mode():
        return case.model.transformer(torch.as_tensor(ids), use_cache=False, **options)


@rows("activations of {} tokens", 4, 256, against="transformers")
def activations(case: Case, tokens: int) -> Call:
    ids = case.ids(tokens)
    if not case.ours:
        return lambda: _body(case, [ids], output_hidden_states=True).hidden_states
    sites = [*(f"blocks.{n}.resid_pre" for n in range(case.model.config.n_layers)), "final_norm"]
    return lambda: list(case.model.activations(ids, sites).values())


@rows("inspect {} tokens", 4, 256, against="transformers")
def inspect(case: Case, tokens: int) -> Call:
    ids, model = case.ids(tokens), case.model
    if case.ours:
        return lambda: model.inspect(ids).attention
    import torch

    from bench.runtimes.transformers import tune

    model = tune(type(model).from_pretrained(case.source, attn_implementation="eager")).transformer
    trace = partial(model, use_cache=False, output_attentions=True, output_hidden_states=True)
    return case.inferring(lambda: trace(torch.tensor([ids])).attentions)


@rows("logit_lens of {} rows", 1, 256, against="torch", lead=AT_THE_ROOF)
def logit_lens(case: Case, count: int) -> Call:
    model = case.model
    if case.ours:
        return partial(model.logit_lens, case.floats(count, model.config.emb_dim))
    import torch

    hidden = torch.from_numpy(case.floats(count, model.config.n_embd))
    return case.inferring(lambda: model.lm_head(model.transformer.ln_f(hidden)))


@rows("embed {} sentences", 1, 24, against="transformers")
def embed(case: Case, count: int) -> Call:
    texts = case.sentences(count)

    def theirs() -> list[Any]:
        ids, means = list(map(case.tokenizer.encode, texts)), {}
        for indices, padded in batches(ids, 384):
            states = zip(indices, _body(case, padded).last_hidden_state, strict=True)
            means |= {index: state[: len(ids[index])].mean(0) for index, state in states}
        return [means[index] for index in range(count)]

    return partial(case.model.embed, texts) if case.ours else theirs


@rows("hooks: silence {} heads in turn, on 15 tokens", 1, 8, against="transformers")
def hooks(case: Case, count: int) -> Call:
    ids, model = case.ids(15), case.model

    def ours(head: int) -> np.ndarray:
        def silence(z: np.ndarray, _: object) -> np.ndarray:
            z[:, head] = 0
            return z

        return model.with_hooks({"blocks.1.z": silence}).session().feed(ids)

    def theirs(head: int) -> Any:
        import torch

        def silence(_: object, inputs: tuple[Any]) -> None:
            inputs[0].unflatten(-1, (model.config.n_head, -1))[..., head, :] = 0

        projection = model.transformer.h[1].attn.c_proj
        with torch.inference_mode(), projection.register_forward_pre_hook(silence):
            return model(torch.tensor([ids]), use_cache=False, logits_to_keep=1).logits

    return lambda: list(map(ours if case.ours else theirs, range(count)))
