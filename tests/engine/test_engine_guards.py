"""The package checks arguments first, but a slip there must still be an error, not a crash."""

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


def generate(engine, prompt=(1,), lengths=(1,), **changes):
    options = {
        "max_new_tokens": 2,
        "use_cache": True,
        "eos_id": None,
        "n_choices": 211,
        "temperature": 0.0,
        "top_k": 0,
        "top_p": 1.0,
        "seeds": np.zeros(1, np.uint64),
    }
    return engine.generate(ids(*prompt), sizes(*lengths), **options | changes)


def logits(engine, row=(1, 2), lengths=(2,), out=None):
    out = floats(len(row), 211) if out is None else out
    engine.logits(ids(*row), sizes(*lengths), out, last_only=False)


def score(engine, row=(1, 2, 3), window=(0, 2, 2), marked=None):
    engine.score(ids(*row), sizes(window), marked)


def run(engine, n_layers=2, watched=(2, 9), hook=lambda site, layer, rows, position: rows):
    engine.with_hooks(hook, np.ones(watched, bool)).run(ids(1, 2), sizes(2), n_layers)


def project(engine, hidden=(1, 2, 38), out=(1, 2, 211)):
    engine.project(floats(*hidden), floats(*out))


def tensor(engine, name="h.1.ln_2.bias"):
    engine.tensor(name)


def stop(engine, row=0):
    generate(engine).stop(row)


def matmul(_, a=(2, 3), bias=(4,), out=(2, 4)):
    b = _engine.Packed(floats(3, 4), dtype="float32", **CPU)
    _engine.matmul(floats(*a), b, floats(*bias), "none", floats(*out), threads=1)


def cross_entropy(_, targets=(0, 3), out=(2,)):
    b = _engine.Packed(floats(3, 4), dtype="float32", **CPU)
    _engine.linear_cross_entropy(floats(2, 3), b, ids(*targets), floats(*out), threads=1)


def attention(_, v=(1, 3, 4), mask=(1, 2, 3), index=(0,)):
    q, k, mask = floats(1, 2, 4), floats(1, 3, 4), np.ones(mask, bool)
    _engine.attention(q, k, floats(*v), True, mask, sizes(*index), 1.0, floats(1, 2, 4), **CPU)


SLIPS = [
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
    (generate, {"prompt": (), "lengths": (0,)}),
    (generate, {"n_choices": 0}),
    (generate, {"n_choices": 212}),
    (generate, {"seeds": np.zeros(0, np.uint64)}),
    (stop, {"row": 1}),
    (stop, {"row": -1}),
    (run, {"n_layers": 3}),
    (run, {"n_layers": 0}),
    (run, {"watched": (1, 9)}),
    (run, {"hook": lambda site, layer, rows, position: rows[1:]}),
    (run, {"hook": lambda site, layer, rows, position: rows.astype(np.float64)}),
    (project, {"hidden": (1, 2, 37)}),
    (project, {"out": (1, 1, 211)}),
    (tensor, {"name": "h.2.ln_2.bias"}),
    (tensor, {"name": "lm_head.bias"}),
    (matmul, {"a": (2, 2)}),
    (matmul, {"bias": (3,)}),
    (matmul, {"out": (1, 4)}),
    (cross_entropy, {"targets": (0, 4)}),
    (cross_entropy, {"out": (1,)}),
    (attention, {"v": (1, 2, 4)}),
    (attention, {"mask": (1, 2, 2)}),
    (attention, {"index": (1,)}),
]


@pytest.mark.parametrize(("call", "slip"), SLIPS)
def test_a_slip_is_refused_and_the_engine_goes_on(call, slip, small_model):
    engine = small_model()._network.engine
    with pytest.raises((ValueError, TypeError)):
        call(engine, **slip)
    call(engine)
