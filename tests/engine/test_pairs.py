"""What paired products could get wrong. Every instruction set must pass, with pairs or without."""

import dataclasses

import numpy as np
import pytest
from engine_tools import SMALL, TOLERANCE, assert_same_bits, random_ids
from hypothesis import given, settings
from hypothesis import strategies as st

import gptkern
from gptkern import GPT2, ops, reference

# Wide enough that the factors come from a sample of the columns.
WIDE = dataclasses.replace(SMALL, emb_dim=96, hidden_dim=512, vocab_size=400, tie_weights=True)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    rows=st.sampled_from([40, 47, 64, 201]),
    depth=st.sampled_from([1, 31, 64, 96, 200, 1600, 1700]),
    share_at_peak=st.sampled_from([0, 0.002, 0.05, 1]),
    seed=st.integers(0, 2**32),
)
def test_int16_rows_in_pairs_have_the_bits_of_each_alone(rows, depth, share_at_peak, seed):
    # A lone row goes unpaired. Values at their line's peak make sums that do not fit 16 bits.
    random = np.random.default_rng(seed)

    def values(*shape):
        x = random.standard_normal(shape, np.float32)
        return np.where(random.random(shape) < share_at_peak, 50 * np.sign(x), x)

    a, b = values(rows, depth), ops.pack(values(depth, 70), dtype="int16")
    assert_same_bits(ops.matmul(a, b), np.concatenate([ops.matmul(row[None], b) for row in a]))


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
    assert errors.max() <= TOLERANCE["float32"] * expected.std()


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
