"""Hooks on every back end. tests/generation compares each site with PyTorch's."""

import gc
import weakref

import numpy as np
import pytest
from engine_tools import DTYPES, SMALL, assert_same_bits, random_rows
from rounding import allowed_errors

from gptkern import reference

NAMES = ["resid_pre", "q", "k", "v", "z", "resid_mid", "mlp_post", "resid_post"]
SITES = [*(f"blocks.{layer}.{name}" for layer in range(2) for name in NAMES), "final_norm"]
IDS = [7, 100, 3, 3, 50]

# A hook that scales a site does what scaling these parts of these weights does.
WIDTH = SMALL.emb_dim
SAME_AS = {
    "blocks.0.resid_pre": {"wte.weight": ..., "wpe.weight": ...},
    "blocks.0.q": {
        "h.0.attn.c_attn.weight": np.s_[:, :WIDTH],
        "h.0.attn.c_attn.bias": np.s_[:WIDTH],
    },
    "blocks.1.v": {
        "h.1.attn.c_attn.weight": np.s_[:, -WIDTH:],
        "h.1.attn.c_attn.bias": np.s_[-WIDTH:],
    },
    "blocks.1.z": {"h.1.attn.c_proj.weight": ...},
    "blocks.0.mlp_post": {"h.0.mlp.c_proj.weight": ...},
    "final_norm": {"ln_f.weight": ..., "ln_f.bias": ...},
}


@pytest.mark.parametrize("site", SAME_AS)
def test_scaling_a_site_is_scaling_its_weights(site, small_model, small_weights, dtype, device):
    weights = {name: weight.copy() for name, weight in small_weights.items()}
    for name, part in SAME_AS[site].items():
        weights[name][part] *= -1
    oracle = reference.GPT2(SMALL, weights)
    expected, allowed = oracle(IDS), allowed_errors(oracle, dtype, IDS)
    model = small_model(dtype=dtype, device=device).with_hooks({site: lambda x, _: -x})
    assert (np.abs(model(IDS) - expected) <= allowed).all()
    assert (np.abs(model.session(IDS[:3]).feed(IDS[3:]) - expected[-1]) <= allowed[-1]).all()
    ((token,),) = model.generate_ids([IDS], 1)
    assert expected[-1].max() - expected[-1, token] <= allowed[-1].max()
    logprobs = np.log(reference.softmax(expected))[range(4), IDS[1:]]
    assert (np.abs(model.score_ids([IDS])[0].logprobs - logprobs) <= allowed[:4].max(axis=1)).all()


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("hook", [lambda x, _: None, lambda x, _: x.astype(np.float64)])
def test_hooks_that_change_nothing_change_no_bit(hook, precision, small_model):
    model = small_model(dtype=precision)
    hooked, rows = model.with_hooks({"*": hook}), random_rows(SMALL, [3, 70, 150])
    assert_same_bits(hooked(rows[1]), model(rows[1]))
    assert hooked.generate_ids(rows, 4) == model.generate_ids(rows, 4)
    for found, expected in zip(hooked.score_ids(rows), model.score_ids(rows), strict=True):
        assert_same_bits(found.logprobs, expected.logprobs)


def test_activations_have_their_shapes_and_fit_together(small_model, small_weights, dtype, device):
    found = small_model(dtype=dtype, device=device).activations(IDS, SITES[::-1])
    assert list(found) == SITES[::-1]
    shapes = [found[site].shape[1:] for site in SITES[:8]]
    assert shapes == [(38,), *[(2, 19)] * 4, (38,), (152,), (38,)]
    assert_same_bits(found["blocks.0.resid_post"], found["blocks.1.resid_pre"])
    norm = small_weights["ln_f.weight"], small_weights["ln_f.bias"]
    expected = reference.layer_norm(found["blocks.1.resid_post"], *norm)
    np.testing.assert_allclose(found["final_norm"], expected, atol=1e-4)


@pytest.mark.parametrize("site", ["blocks.1.resid_post", "final_norm"])
def test_a_hook_sees_each_sequence_and_every_position(site, small_model, device, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", "1")
    seen = []
    model = small_model(device=device).with_hooks({site: lambda x, at: seen.append(at.tolist())})

    def positions(call):
        seen.clear()
        call()
        return seen

    assert positions(lambda: model.score_ids([IDS, IDS])) == [[0, 1, 2, 3]] * 2
    assert positions(lambda: model.generate_ids([IDS, [1]], 3)) == [
        [*range(5)],
        [0],
        [5],
        [1],
        [6],
        [2],
    ]
    assert positions(lambda: model.session([1]).feed([2, 3])) == [[0], [1, 2]]
    lens = positions(lambda: model.logit_lens(np.ones((2, 3, WIDTH))))
    assert lens == [[0, 1, 2]] * 2 * (site == "final_norm")


def test_hooks_of_a_view_run_after_its_models_and_leave_it_alone(small_model):
    model, site = small_model(), "blocks.0.resid_mid"
    before = model.activations(IDS, site)[site]
    doubled = model.with_hooks({site: lambda x, _: 2 * x})
    both = doubled.with_hooks({site: lambda x, _: x + 1})
    assert_same_bits(both.activations(IDS, [site])[site], 2 * before + 1)
    assert_same_bits(doubled.activations(IDS, [site])[site], 2 * before)
    assert_same_bits(model.activations(IDS, [site])[site], before)


@pytest.mark.parametrize("site", ["blocks.1.z", "final_norm"])
def test_a_views_hooks_see_the_truth_when_an_earlier_site_is_read(site, small_model):
    model, seen = small_model(), []
    model.with_hooks({site: lambda x, _: seen.append(x)}).activations(IDS, "blocks.0.q")
    (found,) = seen
    assert_same_bits(found, model.activations(IDS, site)[site])


def test_a_change_that_is_not_returned_is_noted_and_not_made(small_model):
    model = small_model()
    with pytest.warns(UserWarning, match="blocks.0.z changed x but returned None"):
        logits = model.with_hooks({"blocks.0.z": lambda x, _: x.fill(0)})(IDS)
    assert_same_bits(logits, model(IDS))


BAD_HOOKS = {
    "division by zero": lambda model, x: 1 / 0,
    r"returned the shape \(2, 19\); .* given, \(1, 2, 19\)": lambda model, x: x[0],
    "must be an array of real numbers": lambda model, x: "nothing",
    "called from a hook": lambda model, x: model([1]),
}


@pytest.mark.parametrize("message", BAD_HOOKS)
def test_a_bad_hook_is_named_and_leaves_a_session_as_it_was(message, small_model, device):
    model, bad = small_model(device=device), []
    hooked = model.with_hooks({"blocks.1.k": lambda x, _: bad.pop()(model, x) if bad else None})
    session = hooked.session(IDS)
    before, after = session.logits, session.fork().feed(9)
    bad.append(BAD_HOOKS[message])
    with pytest.raises((ZeroDivisionError, ValueError, TypeError, RuntimeError), match=message):
        session.feed(1)
    assert session.ids == tuple(IDS)
    assert_same_bits(session.logits, before)
    assert_same_bits(session.feed(9), after)


@pytest.mark.parametrize(
    "site",
    ["blocks.2.z", "blocks.-1.z", "blocks.01.z", "blocks.0.hook_z", "blocks.0.final_norm", ""],
)
def test_an_unknown_site_is_refused_with_the_known_ones(site, small_model):
    model = small_model()
    for call in (lambda: model.with_hooks({site: print}), lambda: model.activations(IDS, [site])):
        with pytest.raises(ValueError, match=r"no site .* N from 0 to 1 .* resid_pre, q, k"):
            call()


def test_a_hook_that_refers_to_its_model_does_not_keep_it_alive(small_model):
    class Experiment:
        def hook(self, x, positions):
            return None

    experiment = Experiment()
    experiment.model = small_model().with_hooks({"final_norm": experiment.hook})
    experiment.session = experiment.model.session(IDS)
    alive = weakref.ref(experiment)
    del experiment
    gc.collect()
    assert alive() is None


def test_a_stream_keeps_its_hooks_alive(tiny_model):
    hooks = {"blocks.0.z": lambda x, _: 0 * x}
    pieces = tiny_model.with_hooks(hooks).stream("The cat", 5)
    gc.collect()
    assert "".join(pieces) == tiny_model.with_hooks(hooks).generate("The cat", 5)
