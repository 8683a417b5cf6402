"""The replay, on schedules that can be worked out by hand."""

import pytest

from bench.commands.replay import PoolRound, Replay, round_cost, schedule


@pytest.mark.parametrize(
    ("tasks", "threads", "seconds"),
    [
        ([], 4, 0),
        ([1, 2, 3], 1, 6),
        ([1, 2, 3], 64, 3),
        ([1] * 24, 16, 2),
        ([4, 3, 1, 1], 2, 5),  # The second thread takes the 3 from the back of the first's share.
        ([1, 1, 1, 1, 1, 9], 2, 11),  # The 9 is last in its share, and starts at 2.
    ],
)
def test_a_round_lasts_until_its_last_task_ends(tasks, threads, seconds):
    assert schedule(tasks, threads) == seconds


def test_gaps_rounds_and_bytes_are_all_charged():
    rounds = [
        PoolRound(5, 0, 80, [2] * 4, []),
        PoolRound(1, 0, 999, [3], []),
        PoolRound(7, 0, 0, [], []),
    ]
    replay = Replay(rounds, 8, cost=0.5, thread_bandwidth=10)
    assert replay.seconds() == replay.seconds(40) == 5 + 2 + 0.5 + 1 + 3 + 7
    # Four threads would read the 80 bytes in 2 seconds, and the machine takes 8.
    assert replay.seconds(10, dearer=4) == pytest.approx(5 + 8 + 2 + 1 + 3 + 7)


def test_a_round_costs_what_its_busiest_thread_does_not_explain():
    assert (
        round_cost([PoolRound(0, 10, 0, [4, 3, 5], [0, 0, 1]), PoolRound(0, 99, 0, [1], [0])]) == 3
    )
