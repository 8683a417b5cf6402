"""Large checkpoints are checked, copied, drawn and written on threads, with the same results."""

import threading

import numpy as np
import pytest

from gptkern import GPT2, CheckpointError, _engine, load_weights
from gptkern._base import parallel


@pytest.fixture
def on_threads(monkeypatch):
    def switch():
        monkeypatch.setattr(parallel, "_FEWEST_VALUES", 0)
        monkeypatch.setattr(_engine, "default_threads", lambda: 3)

    return switch


@pytest.mark.parametrize("threads_start", [True, False])
def test_a_random_model_is_saved_and_read_alike(
    tiny_config, tmp_path, on_threads, monkeypatch, threads_start
):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    alone = GPT2.random(tiny_config, seed=3).save(tmp_path / "alone")
    expected = load_weights(alone)[1]
    on_threads()
    if not threads_start:
        monkeypatch.setattr(threading.Thread, "start", refuse)
    shared = GPT2.random(tiny_config, seed=3).save(tmp_path / "shared")
    assert len({(each / "model.safetensors").read_bytes() for each in (alone, shared)}) == 1
    np.testing.assert_equal(dict(load_weights(shared)[1]), dict(expected))


@pytest.mark.parametrize("wrong", [(np.nan, 0), (np.inf, -np.inf), (-np.inf, 1)])
def test_only_weights_that_are_not_finite_are_refused(tiny_folder, on_threads, wrong):
    on_threads()
    config, weights = load_weights(tiny_folder)
    weights["wpe.weight"][-1] = 3e38  # whose sum overflows
    assert GPT2.from_state_dict(weights, config=config).config.n_layers == config.n_layers
    weights["h.1.mlp.c_fc.weight"][5, :2] = wrong
    with pytest.raises(CheckpointError, match=r"'h\.1\.mlp\.c_fc\.weight' holds NaN or infinite"):
        GPT2.from_state_dict(weights, config=config)
