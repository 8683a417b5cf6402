"""The gradient at every site, against autograd on the real weights."""

import numpy as np
import pytest

pytestmark = [pytest.mark.real_weights, pytest.mark.large]

TEXT = "When John and Mary went to the shops, John gave the bag to"


@pytest.fixture(scope="module")
def theirs(need):
    model = need("transformers").GPT2LMHeadModel.from_pretrained(
        "openai-community/gpt2", attn_implementation="eager"
    )
    return model.eval().requires_grad_(False)


def autograd(torch, model, ids, d_logits, ablated):
    """`ablated` is None, or a block whose head 9 is set to zero."""
    seen, handles = {}, []

    def before(module, site):
        def keep(_, given):
            seen[site] = given[0].requires_grad_()

        handles.append(module.register_forward_pre_hook(keep))

    def after(module, site, part=lambda out: out):
        handles.append(
            module.register_forward_hook(lambda *call: seen.update({site: part(call[2])}))
        )

    if ablated is not None:
        kept = torch.arange(768) // 64 != 9
        projection = model.transformer.h[ablated].attn.c_proj
        handles.append(projection.register_forward_pre_hook(lambda _, given: given[0] * kept))
    for n, block in enumerate(model.transformer.h):
        before(block, f"blocks.{n}.resid_pre")
        after(block.attn.c_attn, f"blocks.{n}.qkv")
        after(block.attn, f"blocks.{n}.pattern", lambda out: out[1])
        before(block.attn.c_proj, f"blocks.{n}.z")
        after(block.attn.c_proj, f"blocks.{n}.attn_out")
        before(block.ln_2, f"blocks.{n}.resid_mid")
        after(block.mlp.c_fc, f"blocks.{n}.mlp_pre")
        before(block.mlp.c_proj, f"blocks.{n}.mlp_post")
        after(block.mlp.c_proj, f"blocks.{n}.mlp_out")
        after(block, f"blocks.{n}.resid_post", lambda out: out[0] if type(out) is tuple else out)
    after(model.transformer.ln_f, "final_norm")
    with torch.enable_grad():
        logits = model(torch.tensor([ids]), use_cache=False).logits[0]
        slopes = torch.autograd.grad((logits * torch.tensor(d_logits)).sum(), [*seen.values()])
    for handle in handles:
        handle.remove()
    found = {site: slope[0].numpy() for site, slope in zip(seen, slopes, strict=True)}
    for n in range(12):
        for kind, part in zip("qkv", np.hsplit(found.pop(f"blocks.{n}.qkv"), 3), strict=True):
            found[f"blocks.{n}.{kind}"] = part
        found[f"blocks.{n}.pattern"] = np.tril(found[f"blocks.{n}.pattern"]).swapaxes(0, 1)
    return found


@pytest.mark.parametrize(("dense", "ablated"), [(False, None), (True, None), (False, 5)])
def test_every_site(dense, ablated, real_model, theirs, need):
    ids, (john, mary) = map(real_model.tokenizer.encode, (TEXT, " John Mary"))
    d_logits = np.random.default_rng(0).standard_normal((len(ids), 50257), np.float32) * dense
    d_logits[-1, [mary, john]] = 1, -1
    expected = autograd(need("torch"), theirs, ids, d_logits, ablated)
    model, sites = real_model, list(real_model.activations(ids, "*"))
    assert sorted(sites) == sorted(expected)
    if ablated is not None:
        site = f"blocks.{ablated}.z"
        model = model.with_hooks({site: lambda z, _: z * (np.arange(12) != 9)[:, None]})
        sites = sites[sites.index(site) :]
    found = model.gradients(ids, sites, d_logits if dense else {mary: 1, john: -1})
    errors = {
        site: np.linalg.norm(slope.ravel() - expected[site].ravel())
        / np.linalg.norm(expected[site])
        for site, slope in found.items()
    }
    assert np.max([*errors.values()]) < 1e-3, errors
