"""NaN loses no comparison, so whatever chooses or ranks must refuse it."""

import numpy as np
import pytest

from gptkern import GPT2, Config, reference

CONFIG = Config(40, 8, 8, 1, 1)
USES = {
    "greedy": lambda model: model.generate_ids([[3]], 3),
    "sampled": lambda model: model.generate_ids([[3]], 3, temperature=1, top_k=5),
    "details": lambda model: model.generate_ids([[3]], 3, details=True),
    "penalty": lambda model: model.generate_ids([[3]], 3, repetition_penalty=2),
    "beams": lambda model: model.generate_ids([[3]], 3, num_beams=2),
    "ranks": lambda model: model.score_ids([[3, 4]]),
    "session": lambda model: model.session([3]),
    "lens": lambda model: model.logit_lens(model.inspect([3]).hidden),
}


def overflowing(make_weights, config, columns, **options):
    """The final norm overflows in one channel, and infinity times 0 is NaN."""
    weights = make_weights(config)
    weights["wpe.weight"][:, 0], weights["ln_f.weight"][0] = 1e3, 3e38
    head = weights["score.weight" if config.n_classes else "lm_head.weight"]
    head[:, 0], head[columns, 0] = -1, 0
    return GPT2.from_state_dict(weights, config=config, **options)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("columns", [[20, 30], slice(None)], ids=["some", "all"])
def test_nan_logits_are_an_error(use, columns, make_weights, dtype, device):
    model = overflowing(make_weights, CONFIG, columns, dtype=dtype, device=device)
    assert np.isnan(model([3])[0, columns]).all()
    with pytest.raises(ValueError, match="logits are NaN"):
        USES[use](model)


@pytest.mark.parametrize("draft", ["0", "1"])
def test_nan_that_comes_later_in_a_generation_is_an_error(draft, make_weights, device, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", draft)
    weights = make_weights(CONFIG)
    weights["wpe.weight"][4] = 3e38
    model = GPT2.from_state_dict(weights, config=CONFIG, device=device)
    assert len(model.generate_ids([[3]], 4)[0]) == 4
    with pytest.raises(ValueError, match="logits are NaN"):
        model.generate_ids([[3]], 7)


@pytest.mark.parametrize(
    ("n_classes", "use"),
    [
        (2, lambda model: model.classify("The")),
        (None, lambda model: model.next_tokens("The")),
        (None, lambda model: model.next_words("The")),
        (None, lambda model: model.loglikelihood([("The", " cat")])),
    ],
)
def test_no_answer_to_a_text_comes_from_nan(n_classes, use, make_weights, tiny_folder):
    config = Config(300, 8, 8, 1, 1, n_classes=n_classes)
    with pytest.raises(ValueError, match="logits are NaN"):
        use(overflowing(make_weights, config, [1], tokenizer=tiny_folder))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("site", ["blocks.0.z", "final_norm"])
def test_a_hook_that_returns_nan_is_named(site, value, small_model):
    def spoil(x, _):
        x[-1, 0] = value
        return x

    broken = small_model().with_hooks({site: spoil})
    for use in (USES["greedy"], USES["ranks"], lambda model: model([3])):
        with pytest.raises(ValueError, match=f"the hook at {site} returned NaN or infinity"):
            use(broken)


def test_the_oracle_takes_no_nan_for_the_likeliest(make_weights, tiny_config):
    weights = make_weights(tiny_config)
    weights["lm_head.weight"][7, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        reference.GPT2(tiny_config, weights).generate_ids([[1]], 1)
