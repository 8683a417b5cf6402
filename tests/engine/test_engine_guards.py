"""The package checks arguments first, but a mistake there must still be an error, not a crash."""

import numpy as np
import pytest

from gptkern import _engine

CPU = {"device": "cpu", "threads": 1}


def floats(*shape):
    return np.zeros(shape, np.float32)


def ids(*values):
    return np.array(values, np.int32)


def sizes(*values):
    return np.array(values, np.int64)


def options(**changes):
    return _engine.Options(**{"max_new_tokens": 2, "n_choices": 211} | changes)


def generate(engine, prompt=(1,), keep=140, n_seeds=1, **changes):
    prompts = (engine.session(ids(*prompt), keep),)
    return engine.generate(prompts, np.zeros(n_seeds, np.uint64), options(**changes))


def beam_search(engine, num_beams=2, length_penalty=1.0, **changes):
    engine.beam_search(
        (engine.session(ids(1), 140),), options(**changes), num_beams, length_penalty
    )


def feed(engine, row=(1,), lengths=(1,), times=1, out=(1, 211), other=False):
    owner = engine.with_hooks(print, np.zeros((2, 13), bool)) if other else engine
    engine.feed((owner.session(ids(), 140),) * times, ids(*row), sizes(*lengths), floats(*out))


def truncate(engine, size=1):
    engine.session(ids(1, 2), 140).truncate(size)


def logits(engine, row=(1, 2), lengths=(2,), out=None):
    out = floats(len(row), 211) if out is None else out
    engine.logits(ids(*row), sizes(*lengths), out, last_only=False)


def score(engine, row=(1, 2, 3), window=(0, 2, 2), marked=None):
    engine.score(ids(*row), sizes(window), marked)


def run(engine, n_layers=2, watched=(2, 13), hook=lambda site, layer, rows, *_: rows):
    engine.with_hooks(hook, np.ones(watched, bool)).run(ids(1, 2), sizes(2), n_layers)


def project(engine, hidden=(1, 2, 38), out=(1, 2, 211)):
    engine.project(floats(*hidden), floats(*out))


def matrix(engine, name="h.1.mlp.c_fc.weight", out=(38, 152)):
    engine.matrix(name, floats(*out))


def gradients(engine, given=(1, 2), d_logits=(2, 211), watched=(2, 13)):
    engine.gradients(ids(*given), floats(*d_logits), lambda *_: None, np.ones(watched, bool))


def with_weights(engine, name="wpe.weight", shape=(140, 38)):
    engine.with_weights({name: floats(*shape)}.get)


def stop(engine, row=0):
    generate(engine).stop(row)


MISTAKES = [
    (logits, {"row": (1, -1)}),
    (logits, {"row": (1, 211)}),
    (logits, {"lengths": (3,)}),
    (logits, {"lengths": (3, -1)}),
    (logits, {"row": (1,) * 141, "lengths": (141,)}),
    (logits, {"out": floats(1, 211)}),
    (logits, {"out": floats(211, 2).T}),
    (logits, {"out": np.zeros((2, 211), np.float16)}),
    (score, {"row": (1, 2, 211)}),
    (score, {"window": (-1, 2, 2)}),
    (score, {"window": (1, 2, 2)}),
    (score, {"window": (0, 2, 3)}),
    (score, {"window": (2**63 - 1, 2, 2)}),
    (score, {"window": (0, 2)}),
    (score, {"marked": np.ones(210, bool)}),
    (generate, {"prompt": (211,)}),
    (generate, {"prompt": ()}),
    (generate, {"n_choices": 0}),
    (generate, {"n_choices": 212}),
    (generate, {"n_seeds": 0}),
    (generate, {"keep": 0}),
    (generate, {"keep": 141}),
    (generate, {"per_prompt": 0}),
    (generate, {"min_p": 2.0}),
    (generate, {"repetition_penalty": 0.0}),
    (generate, {"logit_bias": [(1, np.nan)]}),
    (beam_search, {"num_beams": 0}),
    (beam_search, {"per_prompt": 3}),
    (beam_search, {"max_new_tokens": 0}),
    (beam_search, {"length_penalty": np.nan}),
    (feed, {"row": (211,)}),
    (feed, {"row": (), "lengths": (0,)}),
    (feed, {"row": (1, 1), "lengths": (1, 1), "times": 2, "out": (2, 211)}),
    (feed, {"out": (1, 210)}),
    (feed, {"other": True}),
    (truncate, {"size": 3}),
    (truncate, {"size": -1}),
    (stop, {"row": 1}),
    (stop, {"row": -1}),
    (run, {"n_layers": 3}),
    (run, {"n_layers": 0}),
    (run, {"watched": (1, 9)}),
    (run, {"hook": lambda site, layer, rows, *_: rows[1:]}),
    (run, {"hook": lambda site, layer, rows, *_: rows.astype(np.float64)}),
    (project, {"hidden": (1, 2, 37)}),
    (project, {"out": (1, 1, 211)}),
    (matrix, {"name": "h.2.mlp.c_fc.weight"}),
    (matrix, {"name": "lm_head.bias"}),
    (matrix, {"out": (152, 38)}),
    (matrix, {"out": (38, 152, 0)}),
    (matrix, {"name": "wte.weight", "out": (210, 38)}),
    (matrix, {"name": "wpe.weight", "out": (211, 38)}),
    (matrix, {"name": "lm_head.weight", "out": (210, 38)}),
    (gradients, {"given": (1, 211)}),
    (gradients, {"d_logits": (3, 211)}),
    (gradients, {"d_logits": (0, 211)}),
    (gradients, {"d_logits": (2, 210)}),
    (gradients, {"watched": (1, 13)}),
    (with_weights, {"shape": (139, 38)}),
    (with_weights, {"name": "wte.weight", "shape": (211, 38)}),
]


@pytest.mark.parametrize(("call", "mistake"), MISTAKES)
def test_a_mistake_is_refused_and_the_engine_goes_on(call, mistake, small_model):
    engine = small_model()._network.engine
    with pytest.raises((ValueError, TypeError)):
        call(engine, **mistake)
    call(engine)
