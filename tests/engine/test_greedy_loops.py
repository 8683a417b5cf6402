import dataclasses

import pytest
from engine_tools import SMALL, assert_greedy, random_rows

from gptkern import GPT2, reference

both_loops = pytest.mark.parametrize("use_cache", [True, False], ids=["cached", "kv_free"])


@both_loops
@pytest.mark.parametrize("lengths", [[1], [62], [3, 17, 1]], ids=str)
def test_tokens_are_the_oracles(lengths, use_cache, small_model, small_oracle, dtype, device):
    prompts = random_rows(SMALL, lengths)
    rows = small_model(dtype=dtype, device=device).generate_ids(prompts, 5, use_cache=use_cache)
    for prompt, new in zip(prompts, rows, strict=True):
        assert len(new) == 5
        assert_greedy(small_oracle, prompt, new, dtype)


@both_loops
@pytest.mark.parametrize("context", [1, 8, pytest.param(64, marks=pytest.mark.large)])
def test_the_window_slides_past_the_context(context, use_cache, make_weights, device):
    config = dataclasses.replace(SMALL, context_length=context)
    weights = make_weights(config)
    lengths = [1, max(context - 2, 1), context, context + 1, 3 * context + 2]
    prompts = random_rows(config, lengths)
    model = GPT2.from_state_dict(weights, config=config, device=device)
    expected = reference.GPT2(config, weights).generate_ids(prompts, 6)
    assert model.generate_ids(prompts, 6, use_cache=use_cache) == expected
    assert model.generate_ids(prompts[1:2], 6, use_cache=use_cache) == expected[1:2]


@both_loops
def test_a_row_stops_before_its_end_token(use_cache, small_weights, small_oracle, device):
    prompts = random_rows(SMALL, [3, 1, 4])
    endless = small_oracle.generate_ids(prompts, 7)
    config = dataclasses.replace(SMALL, eos_id=endless[0][3])
    prompts[1] = [config.eos_id, *prompts[1]]  # in a prompt it ends nothing
    model = GPT2.from_state_dict(small_weights, config=config, device=device)
    oracle = reference.GPT2(config, small_weights)
    stopped = model.generate_ids(prompts, 7, use_cache=use_cache)
    assert stopped == oracle.generate_ids(prompts, 7)
    assert stopped[0] == endless[0][: endless[0].index(config.eos_id)]
    assert model.generate_ids(prompts[:1], 7, use_cache=use_cache, stop_at_eos=False) == endless[:1]


def test_a_huge_limit_costs_nothing_when_the_row_ends_early(small_weights, small_oracle, device):
    (endless,) = small_oracle.generate_ids([[5]], 3)
    config = dataclasses.replace(SMALL, eos_id=endless[2])
    model = GPT2.from_state_dict(small_weights, config=config, device=device)
    assert model.generate_ids([[5]], 2**63 - 1) == [endless[: endless.index(config.eos_id)]]


@both_loops
def test_nothing_to_do(use_cache, small_model, device):
    model = small_model(device=device)
    assert model.generate_ids([[1], [2, 3]], 0, use_cache=use_cache) == [[], []]
    assert model.generate_ids([], 5, use_cache=use_cache) == []
