"""On the CPU, a token's results do not depend on how the work is split."""

import dataclasses

import numpy as np
import pytest
from engine_tools import DTYPES, SMALL, assert_same_bits, logits_behind, random_ids, random_rows

from gptkern import GPT2

pytestmark = pytest.mark.parametrize("precision", DTYPES)


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_do_not_change_logits(small_model, precision, threads):
    one, several = (small_model(dtype=precision, threads=count) for count in (1, threads))
    for shape in [(1,), (3, 7), (140,)]:
        ids = random_ids(SMALL, *shape)
        assert_same_bits(several(ids), one(ids))


@pytest.mark.parametrize(
    "shape", [(17, 1), (3, 5), (3, 67), pytest.param((70, 131), marks=pytest.mark.large)], ids=str
)
def test_batch_neighbours_do_not_change_logits(small_model, precision, shape):
    model, ids = small_model(dtype=precision), random_ids(SMALL, *shape)
    assert_same_bits(model(ids), np.stack([model(row) for row in ids]))


def test_later_tokens_do_not_change_logits(small_model, precision):
    model, ids = small_model(dtype=precision), random_ids(SMALL, 140)
    whole = model(ids)
    for length in (1, 2, 3, 5, 13, 63, 64, 65, 129):
        assert_same_bits(model(ids[:length]), whole[:length])


def test_threads_and_longer_neighbours_do_not_change_a_score(small_model, precision):
    rows = random_rows(SMALL, [9, 200, 2, 66, 30])
    together = small_model(dtype=precision, threads=5).score_ids(rows)
    model = small_model(dtype=precision, threads=1)
    for row, score in zip(rows, together, strict=True):
        (alone,) = model.score_ids([row])
        for field in ("logprobs", "ranks", "entropy_bits"):
            assert_same_bits(getattr(score, field), getattr(alone, field))


def test_the_cache_does_not_change_a_bit(small_weights, precision):
    # Generation shows tokens, not logits. So give the head rows that differ only in their last
    # bits: rounding then picks the token, and the least change upstream picks another.
    head = small_weights["lm_head.weight"]
    noise = np.random.default_rng(0).integers(-2, 3, head.shape) * 2.0**-23
    weights = small_weights | {"lm_head.weight": (head[0] * (1 + noise)).astype(np.float32)}
    prompts = random_rows(SMALL, [1, 55, 120])
    for threads in (1, 2, 5):
        model = GPT2.from_state_dict(weights, config=SMALL, dtype=precision, threads=threads)
        together = model.generate_ids(prompts, 16)
        for prompt, new in zip(prompts, together, strict=True):
            assert new == logits_behind(model, prompt, new).argmax(axis=-1).tolist()
            assert model.generate_ids([prompt], 16) == [new]
    assert model.generate_ids(prompts, 16, use_cache=False) == together
    assert len(set(together[1])) > 1

    if precision == "float32":
        nudged = dataclasses.replace(SMALL, eps=SMALL.eps * 1.05)
        assert GPT2.from_state_dict(weights, config=nudged).generate_ids(prompts, 16) != together
