"""What paired products could get wrong. Every instruction set must pass, with pairs or without."""

import dataclasses

import numpy as np
import pytest
from engine_tools import SMALL, assert_same_bits, random_ids

import gptkern
from gptkern import GPT2, reference

# Wide enough that the factors come from a sample of the columns.
WIDE = dataclasses.replace(SMALL, emb_dim=96, hidden_dim=512, vocab_size=400, tie_weights=True)


def outlying_input(weights):
    weights["h.0.ln_2.weight"][5] = 3000
    weights["h.0.mlp.c_fc.weight"][5] /= 3000


def always_on_neuron(weights):
    weights["h.0.mlp.c_fc.bias"][7] = 1e4
    weights["h.0.mlp.c_proj.weight"][7] *= 1e-4


def outlying_column(weights):
    weights["h.0.mlp.c_proj.weight"][:, 9] *= 100


def channel_that_few_columns_use(weights):
    weights["h.1.mlp.c_fc.weight"][4, 32:] *= 1e-15


def pruned_neurons(weights):
    weights["h.1.mlp.c_fc.weight"][:, ::2] = 0
    weights["h.1.mlp.c_proj.weight"][::3] = 0


@pytest.mark.parametrize(
    "change",
    [
        outlying_input,
        always_on_neuron,
        outlying_column,
        channel_that_few_columns_use,
        pruned_neurons,
    ],
)
def test_float32_in_pairs_bears_uneven_weights(change, make_weights):
    weights, ids = make_weights(WIDE), random_ids(WIDE, 50)
    change(weights)
    expected = reference.GPT2(WIDE, weights)(ids)
    errors = np.abs(GPT2.from_state_dict(weights, config=WIDE)(ids) - expected)
    assert errors.max() <= 1e-4 * expected.std()


@pytest.mark.parametrize("extreme", [0.0, -0.0, 1e-45, 3e-39, 1e-30, 1e25, 3e38])
def test_weights_scaled_for_pairs_are_saved_as_they_came(extreme, make_weights, tmp_path):
    weights = make_weights(WIDE)
    weights["h.0.mlp.c_fc.weight"][3, 40] = extreme
    weights["h.1.mlp.c_fc.weight"][:, 41] = extreme
    weights["wte.weight"][:, 2] = extreme
    GPT2.from_state_dict(weights, config=WIDE).save(tmp_path / "model")
    _, saved = gptkern.load_weights(tmp_path / "model")
    for name, weight in weights.items():
        assert_same_bits(saved[name], weight)
