"""Threads that share a model take turns by passes. Hooks hold the passes, so no speed matters."""

import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from engine_tools import SMALL, assert_same_bits, random_rows

ROWS = random_rows(SMALL, [SMALL.context_length - 2] * 40)  # five fill a pass
SITE = "final_norm"


def feed_all(model):
    return model.feed([model.session() for _ in ROWS], ROWS)


# Each is one call of the engine, with eight passes or more.
LONG_CALLS = {
    "logits": lambda model: model(ROWS),
    "score": lambda model: np.array([one.logprobs for one in model.score_ids(ROWS)]),
    "feed": feed_all,
    "generate": lambda model: np.array(model.generate_ids(ROWS, 1, stop_at_eos=False)),
    "samples": lambda model: np.array(model.generate_ids(ROWS[:24], 1, n=2, temperature=1, seed=0)),
    "beams": lambda model: np.array(model.generate_ids(ROWS, 1, num_beams=2)),
}


def short_request(model):
    return model.generate_ids([[1, 2]], 3), model.session([3]).feed(4).tobytes()


@pytest.fixture(scope="module")
def model(small_model):
    return small_model(threads=2)


@pytest.mark.large
@pytest.mark.parametrize("name", LONG_CALLS)
def test_a_short_request_ends_within_a_long_call_and_neither_changes(model, name):
    begun, served, rows_before = threading.Event(), threading.Event(), []

    def dawdle(x, positions):
        begun.set()
        if not served.wait(0.05):
            rows_before.append(len(x))

    with ThreadPoolExecutor(1) as pool:
        long_call = pool.submit(LONG_CALLS[name], model.with_hooks({SITE: dawdle}))
        assert begun.wait(60)
        short = short_request(model)
        served.set()
        assert long_call.result().tobytes() == LONG_CALLS[name](model).tobytes()
    assert short == short_request(model)
    assert len(rows_before) < 24


@pytest.mark.large
def test_a_thread_that_waited_for_a_long_pass_gets_many_short_ones(model):
    begun, served, order = threading.Event(), threading.Event(), []

    def long_pass(x, positions):
        begun.set()
        served.wait(0.5)
        order.append("long")

    def keep_calling(view):
        while not served.is_set():
            view([1])

    short = model.with_hooks({SITE: lambda *_: order.append("short")})
    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_calling, model.with_hooks({SITE: long_pass}))
        assert begun.wait(60)
        short.generate_ids([[1]], 40, stop_at_eos=False)
        served.set()
    # With a pass each in turn there would be 80.
    assert len(list(itertools.groupby(order))) < 20


@pytest.mark.large
def test_busy_threads_all_get_turns(model):
    passes, done = [0] * 4, threading.Event()

    def keep_calling(index):
        def count(x, positions):
            passes[index] += 1
            time.sleep(0.002 * index)
            if min(passes) >= 10:
                done.set()

        view = model.with_hooks({SITE: count})
        while not done.is_set():
            view.generate_ids([[1]], 10, stop_at_eos=False)

    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(keep_calling, index) for index in range(4)]
        served = done.wait(60)
        done.set()
    assert served and not any(call.exception() for call in calls)


@pytest.mark.large
@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError], ids=["Ctrl-C", "reentry"])
def test_a_signal_between_the_passes_of_a_feed_changes_no_session(model, error):
    begun, let_in, handled = threading.Event(), threading.Event(), threading.Event()

    def handler(*_):
        handled.set()
        if error is KeyboardInterrupt:
            raise KeyboardInterrupt
        sessions[-1].rewind(1)

    def dawdle(x, positions):
        if len(x) > 1:
            begun.set()
            let_in.wait(0.05)

    def send_signal(x, positions):
        let_in.set()
        signal.raise_signal(signal.SIGINT)
        assert handled.wait(60)

    view = model.with_hooks({SITE: dawdle})
    sessions = [view.session([1]) for _ in ROWS]
    before = signal.signal(signal.SIGINT, handler)
    try:
        with ThreadPoolExecutor(1) as pool, pytest.raises(error):
            other = pool.submit(
                lambda: begun.wait(60) and model.with_hooks({SITE: send_signal})([2])
            )
            view.feed(sessions, ROWS)
    finally:
        signal.signal(signal.SIGINT, before)
    assert_same_bits(other.result(), model([2]))
    assert {session.ids for session in sessions} == {(1,)}
    assert_same_bits(sessions[0].feed(3), model([1, 3])[-1])


def test_a_sessions_ids_wait_for_no_pass(tiny_model):
    inside, read = threading.Event(), threading.Event()

    def hold(x, positions):
        if positions[0] == 2:
            inside.set()
            assert read.wait(60)

    other, busy = tiny_model.session([7, 8]), tiny_model.with_hooks({SITE: hold}).session([1, 2])
    with ThreadPoolExecutor(1) as pool:
        generating = pool.submit(busy.generate, 3, stop_at_eos=False)
        assert inside.wait(60)
        seen = other.ids, busy.ids, repr(other)
        read.set()
        generating.result()
    assert seen == ((7, 8), (1, 2), "<gptkern.Session of 2 tokens>")
    assert len(busy.ids) > 2


def test_ids_may_be_read_while_forks_grow_the_past_that_they_share(model):
    ids = ROWS[0]
    root = model.session(ids, keep=1)

    def grow():
        fork = root.fork()
        for _ in range(30):
            fork.feed(ids)

    with ThreadPoolExecutor(1) as pool:
        growing = pool.submit(grow)
        while not growing.done():
            assert root.ids == tuple(ids)
        growing.result()


@pytest.mark.parametrize("n_models", [2, 3])
def test_one_of_the_threads_that_would_wait_in_a_ring_is_refused(small_model, n_models):
    models = [small_model(threads=1) for _ in range(n_models)]
    all_inside, outcomes = threading.Barrier(n_models), []

    def generate(index):
        def contrast(ids, logits):
            all_inside.wait(60)
            return logits - models[index - 1](ids)[-1]

        try:
            models[index].generate_ids([[1]], 1, process=contrast)
            outcomes.append("served")
        except RuntimeError as error:
            outcomes.append(str(error))

    threads = [threading.Thread(target=generate, args=(i,), daemon=True) for i in range(n_models)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    refusal, *others = sorted(outcomes)
    assert "is waiting, in another thread" in refusal
    assert others == ["served"] * (n_models - 1)
    assert all(model([1]).shape == (1, SMALL.vocab_size) for model in models)
