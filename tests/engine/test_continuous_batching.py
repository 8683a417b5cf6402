import dataclasses

import numpy as np
import pytest
from engine_tools import DTYPES, SMALL, assert_greedy, finish, random_rows, start

from gptkern import GPT2

CROWD = 3000  # more rows than any backend runs side by side


def collect(generation, rows):
    for row, token in generation.advance():
        rows[row].append(token)


@pytest.mark.large
@pytest.mark.parametrize("precision", DTYPES)
def test_rows_that_come_and_go_get_the_tokens_they_get_alone(precision, small_weights, small_model):
    prompts = random_rows(SMALL, np.random.default_rng(0).integers(1, 150, 300))
    commonest = np.bincount(np.ravel(small_model().generate_ids(prompts[:30], 20))).argmax()
    config = dataclasses.replace(SMALL, eos_id=int(commonest))
    model = GPT2.from_state_dict(small_weights, config=config, dtype=precision)
    together = model.generate_ids(prompts, 20)
    assert len(set(map(len, together))) > 5
    assert together == [model.generate_ids([prompt], 20)[0] for prompt in prompts]


@pytest.mark.large
def test_a_crowd_gets_the_oracles_tokens(small_model, small_oracle, device):
    prompts = random_rows(SMALL, 1 + np.arange(CROWD) % 7)
    rows = small_model(device=device).generate_ids(prompts, 4)
    assert set(map(len, rows)) == {4}
    for index in [*range(0, CROWD, 13), CROWD - 1]:
        assert_greedy(small_oracle, prompts[index], rows[index], "float32")


@pytest.mark.large
def test_a_waiting_row_takes_the_place_of_one_that_ends(small_model, device):
    generation = start(small_model(device=device), [[1]] * CROWD, 100)
    running = {row for _ in range(3) for row, _ in generation.advance()}
    assert 1 < len(running) < CROWD
    leaver, stayer, *_ = sorted(running)
    generation.stop(leaver)
    later = {row for _ in range(2) for row, _ in generation.advance()}
    assert leaver not in later
    assert stayer in later
    assert later - running


def test_steps_add_up_to_the_whole(small_model, device):
    model, prompts = small_model(device=device), random_rows(SMALL, [3, 1, 9])
    generation, rows = start(model, prompts, 6), [[], [], []]
    while not generation.done:
        collect(generation, rows)
    assert rows == model.generate_ids(prompts, 6) == finish(generation)
    assert generation.advance() == []


def test_stopping_a_row_leaves_the_others_alone(small_model):
    model, prompts = small_model(), random_rows(SMALL, [3, 1, 9])
    generation, rows = start(model, prompts, 6), [[], [], []]
    generation.stop(0)
    collect(generation, rows)
    generation.stop(1)
    generation.stop(1)
    assert finish(generation) == [[], rows[1], *model.generate_ids(prompts[2:], 6)]


def test_generations_and_other_calls_may_interleave(small_model, device):
    model, prompts = small_model(device=device), random_rows(SMALL, [3, 8])
    generations, rows = [start(model, [prompt], 20) for prompt in prompts], [[], []]
    while not all(generation.done for generation in generations):
        for generation, row in zip(generations, rows, strict=True):
            collect(generation, [row])
            model([5, 6])
    assert rows == [model.generate_ids([prompt], 20)[0] for prompt in prompts]


def test_a_generation_keeps_its_model_alive(small_model, device):
    generation = start(small_model(device=device), [[1, 2]], 4)
    assert finish(generation) == small_model(device=device).generate_ids([[1, 2]], 4)


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 5.0}, {"temperature": 5.0, "top_k": 50}], ids=str
)
def test_padding_ids_are_never_picked(options, small_model, dtype, device):
    model = small_model(dtype=dtype, device=device)
    for prompts in ([[1]], random_rows(SMALL, [1] * 20)):
        rows = finish(start(model, prompts, 4, n_choices=19, **options))
        assert np.max(rows) < 19
        if not options and device == "cpu":
            assert [row[0] for row in rows] == model(prompts)[:, 0, :19].argmax(axis=-1).tolist()
