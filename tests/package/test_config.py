import dataclasses
import math

import numpy as np
import pytest

from gptkern import Config
from gptkern._checkpoints.shapes import tensor_shapes


def test_parameter_counts_of_gpt2():
    assert Config().num_parameters == 163_009_536
    assert Config(tie_weights=True).num_parameters == 124_412_160
    assert Config(tie_weights=True, qkv_bias=True).num_parameters == 124_439_808
    assert Config().estimated_parameters == 124_318_464


@pytest.mark.parametrize("integer", [int, np.int32])
def test_estimate_for_gpt3_does_not_overflow(integer):
    config = Config(*map(integer, (50257, 2048, 12288, 96, 96)))
    assert config.estimated_parameters == 174_588_899_328


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("qkv_bias", [False, True])
@pytest.mark.parametrize(
    "head", [{}, {"tie_weights": True}, {"n_classes": 3}, {"n_classes": 3, "head_bias": True}]
)
def test_the_count_is_that_of_the_tensors(bias, qkv_bias, head):
    config = Config(101, 7, 10, 2, 3, qkv_bias=qkv_bias, bias=bias, hidden_dim=13, **head)
    assert config.num_parameters == sum(math.prod(shape) for _, shape in tensor_shapes(config))


def test_bytes_follow_the_dtype():
    sizes = [Config().num_bytes(dtype) for dtype in ("float32", "bfloat16", "int8")]
    assert sizes == [652_038_144, 326_019_072, 163_009_536]
    with pytest.raises(ValueError, match=r"dtype must be .* not 'float8'"):
        Config().num_bytes("float8")


def test_a_config_is_a_frozen_value():
    config = Config(n_layers=3, activation="gelu", n_classes=2)
    assert {config} == {Config(**dataclasses.asdict(config))}
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.n_layers = 4


def test_the_feed_forward_follows_a_new_width():
    assert dataclasses.replace(Config(), emb_dim=24).feed_forward_dim == 96


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"n_heads": 7}, ValueError, r"n_heads must divide emb_dim \(768\), not be 7"),
        ({"n_layers": 0}, ValueError, "n_layers must be from 1"),
        ({"emb_dim": 768.0}, TypeError, "emb_dim must be an integer"),
        ({"qkv_bias": "false"}, TypeError, "qkv_bias must be True or False"),
        ({"drop_rate": 2}, ValueError, "drop_rate must be from 0 to 1"),
        ({"eps": float("nan")}, ValueError, "eps must be finite"),
        ({"activation": "relu"}, ValueError, "activation must be .* not 'relu'"),
        ({"eos_id": 50257}, ValueError, "eos_id must be from 0 to 50256"),
        ({"head_bias": True}, ValueError, "set n_classes"),
        ({"n_classes": 2, "tie_weights": True}, ValueError, "never tied"),
    ],
)
def test_a_wrong_field_is_named(fields, error, message):
    with pytest.raises(error, match=message):
        Config(**fields)
