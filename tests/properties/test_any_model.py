"""A model of any shape follows the oracle, whatever its threads and however a batch is split."""

import pytest
from engine_tools import (
    DTYPES,
    assert_same_bits,
    log_softmax,
    logits_behind,
    random_ids,
    random_rows,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_tools import quick, seeds
from rounding import allowed_errors, assert_within_rounding

from gptkern import GPT2, Config, reference


@st.composite
def configs(draw):
    heads = draw(st.integers(1, 5))
    # float32's tolerance is a share of the logits' spread, which a narrower model leaves to chance.
    head_dim = draw(st.integers(-(-16 // heads), 70 // heads))
    return Config(
        vocab_size=draw(st.integers(20, 300)),
        context_length=draw(st.sampled_from([33, 1, 2, 7, 64, 65, 130])),
        emb_dim=heads * head_dim,
        n_heads=heads,
        n_layers=draw(st.integers(1, 2)),
        qkv_bias=draw(st.booleans()),
        tie_weights=draw(st.booleans()),
        hidden_dim=draw(st.none() | st.integers(1, 130)),
        activation=draw(st.sampled_from(["gelu_tanh", "gelu"])),
        scale_attention_by_layer=draw(st.booleans()),
        bias=draw(st.booleans()),
    )


@pytest.fixture(scope="module", params=DTYPES)
def load(request, make_weights):
    """One model on one thread, the same on several, and its oracle."""

    def load(config, threads, seed):
        weights = make_weights(config, seed)
        one, several = (
            GPT2.from_state_dict(weights, config=config, dtype=request.param, threads=count)
            for count in (1, threads)
        )
        return one, several, reference.GPT2(config, weights)

    return load


def any_model(test):
    cases = given(data=st.data(), config=configs(), threads=st.integers(2, 9), seed=seeds)
    return settings(quick, max_examples=12)(cases(test))


def dealt(data, count):
    """The numbers below `count`, shuffled into two batches."""
    order, edge = data.draw(st.permutations(range(count))), data.draw(st.integers(0, count))
    return order[:edge], order[edge:]


def ragged(data, config, seed):
    lengths = st.lists(st.integers(1, config.context_length + 20), min_size=1, max_size=5)
    return random_rows(config, data.draw(lengths), seed)


@any_model
def test_logits(load, data, config, threads, seed):
    one, several, oracle = load(config, threads, seed)
    shape = data.draw(st.tuples(st.integers(1, 6), st.integers(1, config.context_length)))
    ids = random_ids(config, *shape, seed=seed)
    logits = one(ids)
    assert_within_rounding(logits, oracle, one.dtype, ids)
    for batch in dealt(data, len(ids)):
        stored = ids[batch].astype(data.draw(st.sampled_from(["i2", "u8", ">i4"])), order="F")
        length = data.draw(st.integers(1, shape[1]))
        assert_same_bits(several(stored[:, :length]), logits[batch, :length])


@any_model
def test_scores(load, data, config, threads, seed):
    one, several, oracle = load(config, threads, seed)
    rows, context = ragged(data, config, seed), config.context_length
    stride = data.draw(st.integers(1, context))
    scores = one.score_ids(rows, stride=stride)
    for batch in dealt(data, len(rows)):
        again = several.score_ids([rows[index] for index in batch], stride=stride)
        for index, score in zip(batch, again, strict=True):
            for field in ("ids", "logprobs", "ranks", "entropy_bits"):
                assert_same_bits(getattr(score, field), getattr(scores[index], field))
    for row, score in zip(rows, scores, strict=True):
        assert score.ids.tolist() == row[1:]
        if len(row) > 1:
            start = next(s for s in range(0, len(row), stride) if s + context >= len(row) - 1)
            logits = oracle(row[start:-1])[-1]
            error = abs(score.logprobs[-1] - log_softmax(logits)[row[-1]])
            assert error <= 2 * allowed_errors(oracle, one.dtype, row[start:-1])[-1].max()


@any_model
def test_generation(load, data, config, threads, seed):
    one, several, _ = load(config, threads, seed)
    rows, count = ragged(data, config, seed), data.draw(st.integers(1, 6))
    greedy = one.generate_ids(rows, count)
    for row, new in zip(rows, greedy, strict=True):
        assert new == logits_behind(one, row, new).argmax(axis=-1).tolist()
    sampling = {
        "temperature": data.draw(st.floats(0.1, 3)),
        "top_k": data.draw(st.none() | st.integers(1, 400)),
        "top_p": data.draw(st.none() | st.floats(0.01, 1)),
    }
    sampled = one.generate_ids(rows, count, seed=range(len(rows)), **sampling)
    for batch in dealt(data, len(rows)):
        some, cached = [rows[index] for index in batch], data.draw(st.booleans())
        assert several.generate_ids(some, count, use_cache=cached) == [greedy[i] for i in batch]
        again = several.generate_ids(some, count, use_cache=cached, seed=batch, **sampling)
        assert again == [sampled[index] for index in batch]
