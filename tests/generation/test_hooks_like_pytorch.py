"""Patching and ablation at every site, and embeddings, against PyTorch on the real weights."""

import itertools
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

from gptkern import GPT2

pytestmark = [pytest.mark.real_weights, pytest.mark.large]

CLEAN = "When John and Mary went to the shops, John gave the bag to"
OTHER = "When Anne and Paul went to the beach, Paul gave the hat to"
MODULES = {
    **{"resid_pre": "", "q": "attn.c_attn", "k": "attn.c_attn", "v": "attn.c_attn"},
    **{"pattern": None, "z": "attn.c_proj", "attn_out": "attn.c_proj"},
    **{"resid_mid": "ln_2", "mlp_pre": "mlp.c_fc", "mlp_post": "mlp.c_proj"},
    **{"mlp_out": "mlp.c_proj", "resid_post": ""},
}
SITES = [*(f"blocks.{layer}.{name}" for layer in (2, 5) for name in MODULES), "final_norm"]
SOURCE = "distilbert/distilgpt2"  # its six blocks keep 25 sites quick


@pytest.fixture(scope="module")
def ours():
    return GPT2.from_pretrained(SOURCE)


@pytest.fixture(scope="module")
def torch(need):
    module = need("torch")
    with module.no_grad():
        yield module


@pytest.fixture(scope="module")
def theirs(need):
    return (
        need("transformers")
        .GPT2LMHeadModel.from_pretrained(SOURCE, attn_implementation="eager")
        .eval()
    )


@contextmanager
def hooked(model, site, function):
    """Runs one of our hooks in PyTorch, in passes that start at position 0."""
    name = site.split(".")[-1]

    def change(x):
        x = x[
            0,
            :,
            {"q": slice(768), "k": slice(768, 1536), "v": slice(1536, None)}.get(name, slice(None)),
        ]
        shown = x.numpy().reshape(len(x), 12, 64) if name in "qkvz" else x.numpy()
        result = function(shown.copy(), np.arange(len(x)))
        if result is not None:
            shown[...] = result  # in place, so that the residual connection sees it too

    if name == "pattern":
        # No module is given the weights, but each block makes one call to softmax.
        blocks = itertools.count()

        def softmax(scores, dim):
            weights = scores.softmax(dim)
            if site == f"blocks.{next(blocks)}.pattern":
                change(weights.transpose(1, 2))
            return weights

        handle = mock.patch("torch.nn.functional.softmax", softmax)
    elif name in ("resid_pre", "z", "resid_mid", "mlp_post"):
        handle = module_at(model, site).register_forward_pre_hook(lambda _, given: change(given[0]))
    else:
        handle = module_at(model, site).register_forward_hook(lambda _, given, out: change(out))
    with handle:
        yield


def module_at(model, site):
    if site == "final_norm":
        return model.transformer.ln_f
    _, layer, name = site.split(".")
    return model.transformer.h[int(layer)].get_submodule(MODULES[name])


@pytest.mark.parametrize("kind", ["patch", "ablate"])
@pytest.mark.parametrize("site", SITES)
def test_logits_scores_and_tokens(site, kind, ours, theirs, torch):
    ids, other = ours.tokenizer.encode(CLEAN), ours.tokenizer.encode(OTHER)
    donor = ours.activations(other, [site])[site]

    def hook(x, positions):
        if kind == "ablate":
            x[:, 3::4] = 0
        else:
            chosen = np.isin(positions, [1, 3, 9, len(ids) - 1])
            width = min(x.shape[-1], donor.shape[-1])  # a pattern's grows with the text
            x[chosen, ..., :width] = donor[positions[chosen], ..., :width]
        return x

    patched = ours.with_hooks({site: hook})
    (new,) = patched.generate_ids([ids], 3, stop_at_eos=False)
    with hooked(theirs, site, hook):
        expected = theirs(torch.tensor([ids + new])).logits[0]
    logits = patched(ids)
    assert np.abs(logits - expected[: len(ids)].numpy()).max() < 2e-3
    assert np.abs(logits - ours(ids)).max() > 0.1
    logprobs = expected.log_softmax(-1)[range(len(ids) - 1), ids[1:]]
    assert np.abs(patched.score(CLEAN, bos=False).logprobs - logprobs.numpy()).max() < 2e-3
    ahead = expected[len(ids) - 1 : -1]
    assert (ahead.amax(-1) - ahead[range(3), new]).max() < 2e-3


@pytest.mark.parametrize("layer", [None, 0, 1, 5, 6, -1, -2, -7])
def test_embeddings_are_transformers_hidden_states(layer, ours, theirs, torch):
    texts = [CLEAN, "Hi", "One<|endoftext|>two"]
    expected = []
    for text in texts:
        ids = torch.tensor([ours.tokenizer.encode(text, allow_special=True)])
        states = theirs.transformer(ids, output_hidden_states=True).hidden_states
        expected.append(states[-1 if layer is None else layer][0].numpy())
    pooled = {
        None: expected,
        "mean": [x.mean(0) for x in expected],
        "last": [x[-1] for x in expected],
    }
    for pool, vectors in pooled.items():
        found = ours.embed(texts, layer=layer, pool=pool, allow_special=True)
        for one, other in zip(found, vectors, strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-5, atol=2e-3, strict=True)
