"""However a session came about, its logits are those of a whole pass over its window."""

import copy
import gc
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from engine_tools import DTYPES, SMALL, assert_same_bits, counted, random_ids, window
from hypothesis import given, settings
from hypothesis import strategies as st
from rounding import allowed_errors

from gptkern import GPT2, Config, Session

# Lengths at which a page or the context begins or ends.
EDGES = [0, 1, 2, 63, 64, 65, 127, 128, 129, 139, 140, 141, 142, 180, 181, 182, 283]
ACTIONS = st.tuples(
    st.sampled_from(["go_to", "go_to", "step", "fork", "drop", "feed_all", "generate", "beams"]),
    st.integers(0, 9),
    st.sampled_from(EDGES),
    st.booleans(),
)


@pytest.fixture(scope="module", params=DTYPES)
def model(request, small_model):
    return small_model(dtype=request.param, threads=2)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.sampled_from([None, 1, 64, 100]), st.lists(ACTIONS, min_size=6, max_size=24))
def test_feeds_rewinds_and_forks_have_the_bits_of_a_whole_pass(model, keep, actions):
    random = np.random.default_rng(0)
    sessions, held = [model.session(keep=keep)], [[]]

    def new_ids(count):
        return random.integers(SMALL.vocab_size, size=count).tolist()

    def check(logits, ids):
        assert_same_bits(logits, model(window(ids, SMALL, keep))[-1])

    for action, which, length, look in actions:
        which %= len(sessions)
        session, ids = sessions[which], held[which]
        if action == "go_to" and length <= len(ids):
            session.rewind(len(ids) - length)
            del ids[length:]
        elif action in ("go_to", "step"):
            ids += (row := new_ids(1 if action == "step" else length - len(ids)))
            check(session.feed(row), ids)
        elif action == "fork":
            sessions.append(session.fork())
            held.append(list(ids))
        elif action == "drop" and len(sessions) > 1:
            del sessions[which], held[which]
        elif action == "feed_all":
            rows = [new_ids((length + at) % 3 + (not one)) for at, one in enumerate(held)]
            for logits, one, row in zip(model.feed(sessions, rows), held, rows, strict=True):
                one += row
                check(logits, one)
        elif action in ("generate", "beams") and ids:
            options = {"num_beams": 2} if action == "beams" else {"temperature": 2, "seed": 1}
            (expected,) = model.generate_ids([ids], 3, keep=keep, **options)
            assert session.generate(3, details=True, **options).ids == expected
            ids += expected
        if look and ids:  # looking fills the cache, which must not be what makes it right
            check(session.logits, ids)
    for session, ids in zip(sessions, held, strict=True):
        assert session.ids == tuple(ids)
        if ids:
            check(session.logits, ids)


@pytest.fixture(scope="session")
def small_model(small_weights, tiny_folder):
    """With a tokenizer, since sessions generate text."""
    source = {"config": SMALL, "tokenizer": tiny_folder}
    return lambda **options: GPT2.from_state_dict(small_weights, **source, **options)


def test_forks_part_inside_a_page_and_at_its_edge(small_model, small_oracle, dtype, device):
    model, ids = small_model(dtype=dtype, device=device), random_ids(SMALL, 63).tolist()
    first = model.session(ids)
    second = first.fork()
    model.feed([first, second], [[1], [2, 3]])
    third = first.fork()
    second.rewind(3)
    found = model.feed([first, second, third], [[4], [], [5]])
    for logits, row in zip(found, [[*ids, 1, 4], ids[:-1], [*ids, 1, 5]], strict=True):
        allowed = allowed_errors(small_oracle, dtype, row)[-1]
        assert (np.abs(logits - small_oracle(row)[-1]) <= allowed).all()


def test_the_past_is_not_run_again(small_model):
    model = small_model()
    session = model.session(random_ids(SMALL, 100))

    def rows_run(call):
        return counted(model, call)["rows_run"]

    assert rows_run(lambda: (session.logits, session.fork().logits, session.feed(()))) == 0
    assert rows_run(lambda: session.fork().feed([1, 2])) == 2
    assert rows_run(lambda: (session.rewind(50), session.logits)) == 1
    assert rows_run(lambda: (session.rewind(10), session.feed(7))) == 1
    assert rows_run(lambda: (session.generate(9, stop_at_eos=False), session.feed(7))) == 9 + 2


def test_with_keep_the_cache_serves_again_past_the_context(small_model):
    model = small_model()
    session = model.session(random_ids(SMALL, 140), keep=70)
    assert counted(model, lambda: [session.feed(1) for _ in range(50)])["rows_run"] == 70 + 49


def test_logits_are_the_callers_own(small_model):
    session = small_model().session([1, 2])
    expected = session.logits.copy()
    session.logits[:] = 0
    session.fork().feed(3)[:] = 0
    assert_same_bits(session.logits, expected)


def test_copies_are_forks_and_outlive_their_model(small_model):
    session = small_model().session([1, 2])
    gc.collect()
    for duplicate in (copy.copy, copy.deepcopy):
        assert_same_bits(duplicate(session).feed(3), small_model()([1, 2, 3])[-1])
    assert session.ids == (1, 2)
    with pytest.raises(TypeError, match="cannot be"):
        pickle.dumps(session)


def test_threads_may_feed_forks_of_one_session(small_model):
    model = small_model(threads=2)
    root = model.session(random_ids(SMALL, 62))

    def work(token):
        fork = root.fork()
        return [fork.feed(token) for _ in range(4)][-1]

    with ThreadPoolExecutor(4) as pool:
        for token, logits in enumerate(pool.map(work, range(12))):
            assert_same_bits(logits, model([*root.ids, *[token] * 4])[-1])


MISTAKES = {
    "holds only 3": lambda model, session: session.rewind(4),
    "n must be at least 0": lambda model, session: session.rewind(-1),
    "must be an id from 0 to 210": lambda model, session: session.feed([1, 211]),
    "one row of ids": lambda model, session: session.feed([[1]]),
    "the same session": lambda model, session: model.feed([session, session], [[1], [2]]),
    "another model": lambda model, session: model.feed(
        [session, GPT2.random(SMALL).session([1])], [[1], [2]]
    ),
    "other hooks": lambda model, session: model.with_hooks({"final_norm": print}).feed(
        [session], [1]
    ),
    "1 sessions but 2 rows": lambda model, session: model.feed([session], [1, 2]),
    "empty session has no logits": lambda model, session: model.feed(
        [session, model.session()], [[1], []]
    ),
    "must be a gptkern.Session": lambda model, session: model.feed([session, "a"], [1, 2]),
    "every token is banned": lambda model, session: session.generate(
        logit_bias=dict.fromkeys(range(2, 211), -np.inf), no_repeat_ngram_size=1
    ),
    "only one result": lambda model, session: session.generate(n=2, temperature=1),
    "no option keep": lambda model, session: session.generate(keep=5),
    "no option colour": lambda model, session: session.stream(colour=5),
    "keep must be from 1 to 140": lambda model, session: model.session(keep=141),
    "nothing to continue": lambda model, session: model.session().generate(),
    "use model.session": lambda model, session: Session(),
    "class head": lambda model, session: GPT2.random(Config(9, 4, 4, 1, 1, n_classes=2)).session(),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_and_changes_nothing(message, small_model):
    model = small_model()
    session = model.session([5, 6, 7])
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message](model, session)
    assert session.ids == (5, 6, 7)
    assert_same_bits(session.feed(8), model([5, 6, 7, 8])[-1])


def test_an_empty_session_has_no_logits(small_model):
    session = small_model().session([1])
    session.rewind(1)
    with pytest.raises(ValueError, match="empty session has no logits"):
        _ = session.logits


@pytest.fixture
def ctrl_c_works():
    """A shell starts a background job with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_works")
@pytest.mark.parametrize("count", [1, 70, 200])
@pytest.mark.parametrize("call", ["feed", "generate"])
def test_ctrl_c_in_the_middle_of_a_pass_changes_nothing(count, call, small_model):
    armed = []

    def press(x, positions):
        if armed and armed.pop():
            signal.raise_signal(signal.SIGINT)

    model, ids = small_model().with_hooks({"blocks.1.z": press}), random_ids(SMALL, 60).tolist()
    session = model.session(ids)
    armed += [True] + [False] * (count - 1) * (call == "generate")
    with pytest.raises(KeyboardInterrupt):
        session.feed([1] * count) if call == "feed" else session.generate(999, stop_at_eos=False)
    assert session.ids == tuple(ids)
    assert_same_bits(session.logits, model(ids)[-1])
    assert_same_bits(session.feed([2, 3]), model([*ids, 2, 3])[-1])


def test_ctrl_c_just_as_a_feed_ends_changes_nothing(small_model, monkeypatch):
    model = small_model()
    session, engine = model.session([1, 2]), model._network.engine

    class Interrupted:
        def feed(self, *arguments):
            engine.feed(*arguments)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setitem(vars(model._network), "engine", Interrupted())
        session.feed(3)
    assert session.ids == (1, 2)
    assert_same_bits(session.logits, model([1, 2])[-1])
