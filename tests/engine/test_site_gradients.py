"""`GPT2.gradients` against the oracle. tests/generation compares it with PyTorch's."""

import dataclasses

import numpy as np
import pytest
from engine_tools import SMALL, assert_same_bits, random_ids

from gptkern import GPT2, Config, reference

IDS = [7, 100, 3, 3, 50]
DIFFERENCE = {9: 1, 200: -1}


def assert_close(found, expected):
    """Within float32's rounding, summed at random along a few hundred terms and a dozen steps."""
    for site, gradient in found.items():
        assert gradient.dtype == np.float32 and gradient.shape == expected[site].shape, site
        error = np.linalg.norm(gradient - expected[site])
        assert error <= 3e-5 * np.linalg.norm(expected[site]), site


def assert_all_same(found, expected):
    for site, gradient in found.items():
        assert_same_bits(gradient, expected[site])


def dense(n_tokens, n_outputs=SMALL.vocab_size):
    return np.random.default_rng(1).standard_normal((n_tokens, n_outputs), np.float32)


@pytest.fixture(scope="module")
def model(small_model):
    return small_model()


def test_the_oracles_gradient_is_the_slope_when_a_hook_nudges_its_site(small_oracle):
    d_logits, generator = dense(len(IDS)), np.random.default_rng(2)
    gradients = small_oracle.site_gradients(IDS, d_logits)
    assert gradients.keys() == small_oracle.activations(IDS).keys()

    def total(site, nudge):
        nudged = small_oracle.with_hook(lambda x, name: x + nudge if name == site else x)
        return (nudged(IDS) * d_logits).sum()

    for site, gradient in gradients.items():
        nudge = 1e-6 * generator.standard_normal(gradient.shape)
        slope = (total(site, nudge) - total(site, -nudge)) / 2
        assert slope == pytest.approx((gradient * nudge).sum(), rel=1e-5), site


@pytest.mark.parametrize("n_tokens", [2, 16, 17, 33, 129])
@pytest.mark.parametrize(
    "config",
    [
        SMALL,
        Config(300, 130, 70, 5, 1, hidden_dim=397, tie_weights=True, activation="gelu"),
        dataclasses.replace(SMALL, n_classes=3, head_bias=True, scale_attention_by_layer=True),
        Config(5, 130, 4, 1, 1, bias=False),
    ],
    ids=["small", "wide and tied", "classes", "tiny"],
)
def test_every_site_on_any_threads(config, n_tokens, make_weights):
    weights, ids = make_weights(config), random_ids(config, n_tokens)
    d_logits = dense(n_tokens, config.n_classes or config.vocab_size)
    one, three = (GPT2.from_state_dict(weights, config=config, threads=n) for n in (1, 3))
    found = one.gradients(ids, "*", d_logits)
    assert list(found) == list(one.activations(ids, "*"))
    assert_close(found, reference.GPT2(config, weights).site_gradients(ids, d_logits))
    assert_all_same(three.gradients(ids, "*", d_logits), found)


def test_channels_and_columns_of_very_different_sizes(small_weights):
    """Pairs store each of them scaled, and one subnormal weight sends its matrix the plain way."""
    weights, generator = dict(small_weights), np.random.default_rng(3)
    for name in ("h.1.mlp.c_fc.weight", "h.1.mlp.c_proj.weight", "lm_head.weight"):
        rows, columns = (2.0 ** generator.integers(-8, 2, size) for size in weights[name].shape)
        weights[name] = (weights[name] * np.outer(rows, columns)).astype(np.float32)
    weights["h.1.attn.c_proj.weight"] = weights["h.1.attn.c_proj.weight"].copy()
    weights["h.1.attn.c_proj.weight"][:, 4] *= 1e-38
    found = GPT2.from_state_dict(weights, config=SMALL).gradients(IDS, "*", dense(5))
    assert_close(found, reference.GPT2(SMALL, weights).site_gradients(IDS, dense(5)))


@pytest.mark.parametrize("position", [0, 2, 4])
def test_zeros_in_d_logits(position, model, small_oracle):
    d_logits = np.zeros((len(IDS), SMALL.vocab_size))
    assert not model.gradients(IDS, "blocks.0.z", d_logits)["blocks.0.z"].any()
    d_logits[position, list(DIFFERENCE)] = list(DIFFERENCE.values())
    found = model.gradients(IDS, "blocks.*.z", d_logits)
    assert_close(found, small_oracle.site_gradients(IDS, d_logits))
    assert not found["blocks.0.z"][position + 1 :].any()
    if position == 4:
        assert_all_same(model.gradients(IDS, "blocks.*.z", DIFFERENCE), found)


def test_a_site_alone_has_the_same_bits_and_leaves_the_model_as_it_was(model):
    session, logits = model.session(IDS[:3]), model(IDS)
    together = model.gradients(IDS, "*", DIFFERENCE)
    for site in together:
        assert_all_same(model.gradients(IDS, site, DIFFERENCE), together)
    assert model.gradients(IDS, [], DIFFERENCE) == {}
    assert_same_bits(session.feed(IDS[3:]), logits[-1])


def test_a_list_of_rows(model):
    rows, told = [IDS, IDS[:1]], []
    watched = model.with_hooks({"final_norm": lambda x, positions, row: told.append(row)})
    for d_logits, each in [(DIFFERENCE, [DIFFERENCE] * 2), ([dense(5), {3: 2}],) * 2]:
        found = watched.gradients(rows, "blocks.1.*", d_logits)
        for index, (row, one) in enumerate(zip(rows, each, strict=True)):
            own = {site: arrays[index] for site, arrays in found.items()}
            assert_all_same(own, model.gradients(row, "blocks.1.*", one))
    assert told == [0, 1, 0, 1]
    with pytest.raises(ValueError, match="ids has 2 rows, but d_logits has 1"):
        model.gradients(rows, "*", [DIFFERENCE])


def test_under_a_hook_that_changes_its_site(model, small_oracle):
    sites, d_logits = list(model.activations(IDS, "*")), dense(len(IDS))

    def check(index, site):
        hooked = model.with_hooks({site: lambda x, _: 0.5 * x})
        oracle = small_oracle.with_hook(lambda x, name: 0.5 * x if name == site else x)
        first = index - {"k": 1, "v": 2}.get(site.rpartition(".")[2], 0)
        found = hooked.gradients(IDS, sites[first:], d_logits)
        assert_close(found, oracle.site_gradients(IDS, d_logits))
        for earlier in sites[:first][-1:]:
            with pytest.raises(ValueError, match=f"hook at {site} .* no gradient at {earlier};"):
                hooked.gradients(IDS, [site, earlier], d_logits)

    for index, site in enumerate(sites):
        check(index, site)


def test_putting_back_a_texts_own_activations_changes_nothing(model):
    """So the way there has the bits of inference's."""
    ids = random_ids(SMALL, 70)
    saved = model.activations(ids, "*")
    hooked = model.with_hooks({site: lambda *_, x=x: x for site, x in saved.items()})
    assert_all_same(hooked.gradients(ids, "*", DIFFERENCE), model.gradients(ids, "*", DIFFERENCE))


def interrupt(*_):
    raise KeyboardInterrupt


def test_a_hook_that_fails_changes_nothing(model):
    before = model.gradients(IDS, "*", DIFFERENCE)
    for hook, error in [
        (lambda x, _: 1 / 0, ZeroDivisionError),
        (interrupt, KeyboardInterrupt),
        (lambda x, _: x[1:], ValueError),
        (lambda x, _: x * np.nan, ValueError),
        (lambda x, _: model.gradients(IDS, "*", DIFFERENCE), RuntimeError),
        (lambda x, _: model.with_weights({}), RuntimeError),
    ]:
        with pytest.raises(error):
            model.with_hooks({"blocks.1.z": hook}).gradients(IDS, "final_norm", DIFFERENCE)
        assert_all_same(model.gradients(IDS, "*", DIFFERENCE), before)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"ids": []}, ValueError, "at least one id"),
        ({"ids": [1] * 141}, ValueError, "140"),
        ({"sites": "blocks.2.z"}, ValueError, "no site"),
        ({"d_logits": dense(4)}, ValueError, r"that of the logits, \(5, 211\)"),
        ({"d_logits": dense(1)[0]}, ValueError, "for the last position"),
        ({"d_logits": dense(5) * np.nan}, ValueError, "NaN"),
        ({"d_logits": np.full((5, 211), 1e300)}, ValueError, "infinite"),
        ({"d_logits": None}, TypeError, "real numbers"),
        ({"d_logits": {211: 1}}, ValueError, "from 0 to 210"),
        ({"d_logits": {" Mary": 1}}, TypeError, "an id in d_logits must be an integer"),
        ({"d_logits": {1: np.nan}}, ValueError, "finite"),
    ],
)
def test_bad_input(changes, error, message, model):
    with pytest.raises(error, match=message):
        model.gradients(**{"ids": IDS, "sites": "*", "d_logits": DIFFERENCE} | changes)


def test_it_needs_float32_on_the_cpu(small_model, dtype, device):
    model = small_model(dtype=dtype, device=device)
    if (dtype, device) == ("float32", "cpu"):
        assert model.gradients(IDS, "final_norm", DIFFERENCE)["final_norm"][-1].all()
    else:
        with pytest.raises(ValueError, match="dtype='float32'" if device == "cpu" else "'cpu'"):
            model.gradients(IDS, "final_norm", DIFFERENCE)
