"""The oracle's gradients against finite differences of its forward functions, in float64."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gptkern import Config, LoRA, reference
from gptkern._training.setup import weight_shapes


def assert_slopes(function, inputs, gradients):
    """Along a random direction in each input, the function's slope is the gradient's projection."""
    random, step = np.random.default_rng(1), 1e-6
    for name, x in inputs.items():
        direction = random.standard_normal(x.shape)
        up, down = (function(inputs | {name: x + sign * step * direction}) for sign in (1, -1))
        slope = np.vdot(gradients[name], direction)
        assert abs(slope) > 1e-4, name
        assert (up - down) / (2 * step) == pytest.approx(slope, rel=1e-6, abs=1e-8), name


MASK = np.array([[1, 0, 1, 1, 0], [0] * 5, [1] * 5], bool)
QKV = [(2, 3, 4), (2, 5, 4), (2, 5, 4)]


@pytest.mark.parametrize(
    ("name", "shapes", "n_shared", "options"),
    [
        ("matmul", [(2, 3, 4), (4, 5), (5,)], 2, {}),
        ("layer_norm", [(2, 3, 5), (5,), (5,)], 2, {"eps": 0.1}),
        ("gelu", [(7,)], 1, {}),
        ("gelu", [(7,)], 1, {"approximate": "none"}),
        ("attention", QKV, 3, {}),
        ("attention", QKV, 3, {"causal": False, "mask": MASK, "scale": 0.7}),
        ("linear_cross_entropy", [(2, 3, 4), (4, 5)], 2, {"targets": [[0, 4, 4], [1, 2, 3]]}),
    ],
)
def test_a_kernel(name, shapes, n_shared, options):
    random = np.random.default_rng(0)
    inputs = [random.standard_normal(shape) for shape in shapes]
    forward = getattr(reference, name)
    grad = random.standard_normal(forward(*inputs, **options).shape)
    results = getattr(reference, f"{name}_backward")(grad, *inputs[:n_shared], **options)
    gradients = results[-len(inputs) :] if isinstance(results, tuple) else [results]
    assert_slopes(
        lambda inputs: np.vdot(grad, forward(*inputs.values(), **options)),
        dict(enumerate(inputs)),
        gradients,
    )


def test_values_worked_out_by_hand():
    assert_allclose(reference.embedding_backward([[1], [2], [4]], [2, 0, 2], 3), [[2], [0], [5]])
    assert reference.sum_of_squares([[1, -2], [3, 0]]) == 14
    options = {"lr": 0.1, "betas": (0.5, 0.75), "eps": 1, "weight_decay": 2}
    mean, square = (0.5 * 1 + 0.5 * 2) / 0.75, (0.75 * 8 + 0.25 * 4) / (7 / 16)
    assert_allclose(
        reference.adamw(10, 2, 1, 8, 2, **options), [8 - 0.1 * mean / (square**0.5 + 1), 1.5, 7]
    )


def test_dropout_draws_as_fair_coins_would():
    one, other = (reference.dropout(np.ones((200, 200)), 0.25, seed=seed) for seed in (0, 1))
    assert set(one.ravel()) == {0, 4 / 3}
    kept = one > 0
    pairs = [kept & (other > 0), kept[1:] & kept[:-1], kept[:, 1:] & kept[:, :-1]]
    for sample, chance in [(kept, 0.75), *((pair, 0.75**2) for pair in pairs)]:
        assert abs(sample.mean() - chance) < 4 * math.sqrt(0.5 / sample.size)


@pytest.mark.parametrize(
    ("changes", "lora", "dropout"),
    [
        ({"qkv_bias": True, "tie_weights": True}, None, 0.3),
        ({"bias": False, "activation": "gelu", "scale_attention_by_layer": True}, LoRA(2), 0),
        ({"n_classes": 3, "head_bias": True, "scale_attention": False}, None, 0),
    ],
    ids=["tied, dropout", "untied, lora", "classes"],
)
def test_the_model(changes, lora, dropout):
    config, random = Config(7, 5, 6, 2, 2, hidden_dim=5, **changes), np.random.default_rng(0)
    shapes = weight_shapes(config, lora)
    weights = {name: 0.5 * random.standard_normal(shape) for name, shape in shapes.items()}
    inputs = [[1, 2, 1, 6, 0], [3, 5]]
    targets = [2, 0] if config.n_classes else [[-100, 1, 6, 0, -100], [5, 5]]

    def loss(weights):
        model = reference.GPT2(config, weights, lora_scale=0.7)
        if dropout:
            return model.gradients(inputs, targets, dropout=dropout)[0]
        rows = [np.log(reference.softmax(model(row))) for row in inputs]
        if config.n_classes:
            return -(rows[0][-1, 2] + rows[1][-1, 0]) / 2
        return -np.mean([*rows[0][[1, 2, 3], [1, 6, 0]], *rows[1][:, 5]])

    model = reference.GPT2(config, weights, lora_scale=0.7)
    value, gradients = model.gradients(inputs, targets, dropout=dropout)
    assert value == pytest.approx(loss(weights), rel=1e-12)
    assert_slopes(loss, weights, gradients)


def test_adapters_are_never_ignored():
    with pytest.raises(ValueError, match="lora_scale"):
        reference.GPT2(Config(), {"h.0.mlp.c_fc.lora_A": 0})
