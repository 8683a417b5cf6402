"""Work is cut differently for many threads, and keeps its bits."""

import dataclasses

import pytest
from engine_tools import DTYPES, SMALL, assert_same_bits, random_ids, random_rows

from gptkern import GPT2, _engine

# Long enough for threads to share a head's pages, and with enough panels for a shortlist.
LONG = dataclasses.replace(SMALL, vocab_size=700, context_length=400)

recorded = pytest.mark.skipif(
    not hasattr(_engine, "record_rounds"), reason="built without GPTKERN_RECORD_ROUNDS"
)


@pytest.fixture(scope="module")
def long_model(make_weights):
    weights = make_weights(LONG)
    return lambda **options: GPT2.from_state_dict(weights, config=LONG, **options)


def tasks_in_each_round(call):
    return [len(seconds) for _, _, _, seconds, _ in _engine.record_rounds(call, False)]


def feed_in_pieces(model):
    """A prompt, a long piece on its cache, and short ones that end in or across groups of pages."""
    ids, session, logits = random_ids(LONG, 400).tolist(), None, []
    for begin, end in [(0, 150), (150, 370), (370, 371), (371, 383), (383, 384), (384, 385)]:
        if session:
            session.feed(ids[begin:end])
        else:
            session = model.session(ids[:end])
        logits.append(session.logits)
    session.rewind(6)
    return [*logits, session.feed(ids[379:400])]


@pytest.mark.parametrize("precision", DTYPES)
def test_many_threads_change_no_bit(long_model, precision):
    rows = random_rows(LONG, [260, 3, 30])
    one = long_model(dtype=precision, threads=1)
    logits, scores = feed_in_pieces(one), one.score_ids(rows)
    for threads in (3, 16, 64):
        many = long_model(dtype=precision, threads=threads)
        for actual, expected in zip(feed_in_pieces(many), logits, strict=True):
            assert_same_bits(actual, expected)
        for actual, expected in zip(many.score_ids(rows), scores, strict=True):
            assert_same_bits(actual.logprobs, expected.logprobs)


@pytest.mark.parametrize("drafts", "01")
@pytest.mark.parametrize(
    "options", [{}, {"temperature": 1, "top_k": 3, "seed": 0, "repetition_penalty": 1.3}], ids=str
)
def test_many_threads_change_no_token(long_model, options, drafts, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", drafts)
    prompts = random_rows(LONG, [375, 5])
    one, many = (long_model(threads=n).generate_ids(prompts, 14, **options) for n in (1, 24))
    assert many == one


@recorded
def test_a_late_step_has_a_task_for_each_group_of_pages(long_model):
    rounds = {}
    for threads in (2, 16):
        session = long_model(threads=threads).session(random_ids(LONG, 390).tolist())
        rounds[threads] = tasks_in_each_round(lambda session=session: session.feed(1))
    assert rounds[16].count(4 * LONG.n_heads) == 2 * LONG.n_layers
    assert 4 * LONG.n_heads not in rounds[2]


@recorded
def test_a_cached_prompt_cuts_up_its_queries(long_model):
    session = long_model(threads=16).session([1])
    rounds = tasks_in_each_round(lambda: session.feed(random_ids(LONG, 390).tolist()))
    _embed, _prepare, _qkv, append, attend = rounds[:5]
    assert append == LONG.n_heads and attend >= 16


@recorded
def test_a_round_leaves_out_the_threads_that_it_cannot_feed(long_model):
    session = long_model(threads=64).session([1])
    rounds = _engine.record_rounds(lambda: [session.feed(1) for _ in range(20)], False)
    assert all(thread < len(threads) for *_, threads in rounds for thread in threads)
    _embed, _prepare, qkv, *_ = tasks_in_each_round(lambda: session.feed(1))
    assert qkv < 3 * LONG.emb_dim // 32  # Each panel is too little work for a task.


@recorded
def test_a_recording_ends_with_its_call(small_model):
    model = small_model(threads=4)
    with pytest.raises(ZeroDivisionError):
        _engine.record_rounds(lambda: (model([1, 2]), 1 / 0), True)
    ids, results = random_ids(SMALL, 100), []
    rounds = _engine.record_rounds(lambda: results.append(model(ids)), True)
    assert_same_bits(results[0], model(ids))
    assert {thread for *_, threads in rounds for thread in threads} == {0}
    assert all(0 <= sum(tasks) <= seconds for _, seconds, _, tasks, _ in rounds)
