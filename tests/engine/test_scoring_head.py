import dataclasses
import math

import numpy as np
import pytest
from engine_tools import (
    DTYPES,
    SMALL,
    assert_same_bits,
    log_softmax,
    random_ids,
    random_rows,
)
from rounding import FLOAT32, allowed_errors

from gptkern import GPT2, reference


def predictions(model, ids, stride):
    """The logits behind every token but the first, each from the first window that predicts it."""
    context, found = model.config.context_length, []
    for start in range(0, len(ids), stride):
        if len(found) < len(ids) - 1:
            found.extend(model(ids[:-1][start : start + context])[len(found) - start :])
    return np.array(found)


def assert_follows(score, logits, targets, error):
    """`score` is what these logits give, if each may be off by `error`, or by its row's."""
    logprobs = log_softmax(logits)
    chosen = logprobs[np.arange(len(targets)), targets]
    entropy = -(np.exp(logprobs) * logprobs).sum(axis=-1)
    assert score.ids.tolist() == list(targets)
    assert (np.abs(score.logprobs - chosen) <= 2 * error + 1e-5).all()
    assert (np.abs(score.entropy_bits * math.log(2) - entropy) <= 2 * error + 1e-5).all()
    above, slack = logprobs - chosen[:, None], 2 * np.reshape(error, (-1, 1))
    assert (score.ranks >= 1 + (above > slack).sum(axis=-1)).all()
    assert (score.ranks <= 1 + (above > -slack).sum(axis=-1)).all()


def score_windows(model, rows, scored, marked=None):
    lengths = np.array([len(row) for row in rows], np.int64)
    windows = np.column_stack([np.cumsum(lengths) - lengths, lengths - 1, scored])
    return model._network.engine.score(np.concatenate(rows).astype(np.int32), windows, marked)


def assert_as_if_alone(model, oracle, rows, scored):
    marked = np.arange(SMALL.vocab_size) % 3 == 0
    together = score_windows(model, rows, scored, marked)
    alone = [score_windows(model, [row], [n], marked) for row, n in zip(rows, scored, strict=True)]
    for field, actual in enumerate(together):
        expected = np.concatenate([scores[field] for scores in alone])
        if model.device == "cpu":
            assert_same_bits(actual, expected)
        elif actual.dtype == np.float32:
            error = allowed_errors(oracle, model.dtype, max(rows, key=len)).mean()
            np.testing.assert_allclose(actual, expected, rtol=0, atol=2 * error)


def test_scores_match_the_oracle(small_model, small_oracle, dtype, device):
    rows = random_rows(SMALL, [2, 67, 9])
    rows[2][1:3] = 0, SMALL.vocab_size - 1
    scores = small_model(dtype=dtype, device=device).score_ids(rows)
    for row, score in zip(rows, scores, strict=True):
        allowed = allowed_errors(small_oracle, dtype, row[:-1]).max(axis=-1)
        assert_follows(score, small_oracle(row[:-1]), row[1:], allowed)


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("vocab_size", [1, 211, pytest.param(50257, marks=pytest.mark.large)])
def test_scores_are_those_of_the_models_own_logits(vocab_size, precision, make_weights):
    config = dataclasses.replace(SMALL, vocab_size=vocab_size)
    model = GPT2.from_state_dict(make_weights(config), config=config, dtype=precision)
    row = random_ids(config, 70)
    assert_follows(model.score_ids([row])[0], model(row[:-1]), row[1:], error=0)


@pytest.mark.parametrize("stride", [1, 3, 4, 8, None])
def test_long_rows_are_scored_once_in_windows(stride, make_weights, device):
    config = dataclasses.replace(SMALL, context_length=8, n_layers=1)
    weights = make_weights(config)
    rows = random_rows(config, [8, 9, 10, 17, 22])
    model = GPT2.from_state_dict(weights, config=config, device=device)
    for row, score in zip(rows, model.score_ids(rows, stride=stride), strict=True):
        logits = predictions(reference.GPT2(config, weights), row, stride or 4)
        assert_follows(score, logits, row[1:], FLOAT32 * logits.std())
        assert score.loss == pytest.approx(-score.logprobs.mean(), rel=1e-6)


@pytest.mark.large
def test_more_tokens_than_one_batch_holds(small_model, small_oracle, device):
    row = random_ids(SMALL, 12000)
    logits = predictions(small_oracle, row, 97)
    (score,) = small_model(device=device).score_ids([row], stride=97)
    assert_follows(score, logits, row[1:], FLOAT32 * logits.std())


def test_tied_logits_share_the_better_rank(small_weights, dtype, device):
    copied = np.arange(SMALL.vocab_size) % 5
    weights = small_weights | {"lm_head.weight": small_weights["lm_head.weight"][copied]}
    model = GPT2.from_state_dict(weights, config=SMALL, dtype=dtype, device=device)
    targets = [0, 1, 2, 3, 4, 205, 206, 207, 208, 209]
    ranks = [score.ranks[0] for score in model.score_ids([[9, target] for target in targets])]
    logits = model([9])[0]
    assert ranks == [1 + (logits[copied] > logits[copied[target]]).sum() for target in targets]
    assert ranks.count(1) == 2


@pytest.mark.parametrize("marks", [[0], [210], range(0, 211, 3), range(211)], ids=str)
def test_the_marked_tokens_share_matches_the_oracle(
    marks, small_model, small_oracle, dtype, device
):
    row, marked = random_ids(SMALL, 12), np.isin(np.arange(SMALL.vocab_size), marks)
    *_, share = score_windows(small_model(dtype=dtype, device=device), [row], [11], marked)
    logits = small_oracle(row[:-1])
    expected = np.logaddexp.reduce(log_softmax(logits)[:, marked], axis=-1)
    allowed = allowed_errors(small_oracle, dtype, row[:-1]).max(axis=-1)
    assert (np.abs(share - expected) <= 2 * allowed).all()


def test_marking_changes_nothing_else_and_no_marks_have_no_share(small_model, device):
    model, rows = small_model(device=device), random_rows(SMALL, [6])
    plain = score_windows(model, rows, [5])
    assert (plain[3] == -np.inf).all()
    assert (score_windows(model, rows, [5], np.zeros(211, bool))[3] == -np.inf).all()
    for with_marks, without in zip(
        score_windows(model, rows, [5], np.ones(211, bool))[:3], plain[:3], strict=True
    ):
        assert_same_bits(with_marks, without)


def test_a_very_unlikely_token_has_a_finite_score(small_weights, device):
    weights = small_weights | {"lm_head.weight": 300 * small_weights["lm_head.weight"]}
    row, marked = random_ids(SMALL, 12), np.arange(SMALL.vocab_size) == 4
    logits = reference.GPT2(SMALL, weights)(row[:-1])
    error = FLOAT32 * logits.std()
    assert log_softmax(logits)[:, 4].min() < -200  # exp of it is 0 in float32
    model = GPT2.from_state_dict(weights, config=SMALL, device=device)
    assert_follows(model.score_ids([row])[0], logits, row[1:], error)
    *_, share = score_windows(model, [row], [11], marked)
    np.testing.assert_allclose(share, log_softmax(logits)[:, 4], rtol=0, atol=2 * error)


@pytest.mark.parametrize(
    ("shared", "count"),
    [(1, 4), (2, 4), (20, 4), (64, 3), (65, 3), pytest.param(130, 900, marks=pytest.mark.large)],
)
def test_a_shared_context_changes_nothing(shared, count, small_model, small_oracle, dtype, device):
    model = small_model(dtype=dtype, device=device)
    context = random_ids(SMALL, shared, seed=99).tolist()
    endings = random_rows(SMALL, 1 + np.arange(count) % 5)
    rows = [context + ending for ending in endings]
    # Then a repeat, a longer context that starts alike, and one that parts from it at its end.
    rows += [rows[-1], [*context, 8, 9, 10], [*context[:-1], (context[-1] + 1) % 211, 9]]
    scored = [*map(len, endings), len(endings[-1]), 1, 1]
    assert_as_if_alone(model, small_oracle, rows, scored)


@pytest.mark.large
@pytest.mark.parametrize("longest", [1, 5])
def test_a_shared_start_token_changes_nothing(longest, small_model, small_oracle, dtype, device):
    model = small_model(dtype=dtype, device=device)
    endings = random_rows(SMALL, 1 + np.arange(4000) % longest)
    rows = [[3 if row % 1999 == 7 else 9, *ending] for row, ending in enumerate(endings)]
    scored = [*map(len, endings)]
    scored[4] = 1
    assert_as_if_alone(model, small_oracle, rows, scored)


@pytest.mark.parametrize("count", [30, pytest.param(1500, marks=pytest.mark.large)])
@pytest.mark.parametrize("whole", [True, False], ids=["whole", "ends"])
def test_rows_that_begin_alike_change_nothing(
    count, whole, small_model, small_oracle, dtype, device
):
    random = np.random.default_rng(count)
    rows = [[9, 9]]
    for _ in range(count):
        kept = rows[-1][: random.integers(len(rows[-1]) + 2)][:70]
        fewest = max(2 - len(kept), 0)
        rows.append(kept + random.integers(8, 11, random.integers(fewest, 9)).tolist())
    scored = [len(row) - 1 if whole else random.integers(1, len(row)) for row in rows]
    assert_as_if_alone(small_model(dtype=dtype, device=device), small_oracle, rows, scored)
