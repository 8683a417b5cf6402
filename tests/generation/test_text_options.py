"""Decoding options, sessions and embeddings, where text goes in and comes out."""

import contextlib
import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gptkern import Completion

PROMPT = "Every effort moves you"
SENTENCE = " forward.\n\nThe first step is to understand the importance of your work"


def test_results_nest_by_prompt_and_sample(tiny_model):
    options = {"temperature": 1, "seed": 3, "n": 2}
    texts = tiny_model.generate(["The", "a"], 5, **options)
    assert texts == [tiny_model.generate(prompt, 5, **options) for prompt in ("The", "a")]
    details = tiny_model.generate(["The", "a"], 5, details=True, **options)
    assert [[one.text for one in samples] for samples in details] == texts
    rows = [tiny_model.tokenizer.encode(prompt) for prompt in ("The", "a")]
    assert tiny_model.generate_ids(rows, 5, details=True, **options) == details
    with pytest.raises(dataclasses.FrozenInstanceError):
        details[0][0].text = ""


def test_details_say_why_a_text_ends(real_model):
    def ending(**options):
        one = real_model.generate(PROMPT, 6, details=True, **options)
        assert len(one.logprobs) == len(one.ids)
        return one.text, real_model.tokenizer.decode(one.ids), one.finish_reason

    assert ending() == (SENTENCE[:20], SENTENCE[:20], "length")
    assert ending(stop="\n") == (" forward.", " forward.", "stop")
    assert ending(stop="irst") == (SENTENCE[:16], SENTENCE[:20], "stop")
    assert ending(stop=" first stop") == ending()
    assert ending(logit_bias={50256: 99}, min_new_tokens=2) == (" forward.", " forward.", "eos")
    assert real_model.generate(PROMPT, 0, details=True) == Completion("", [], [], "length")


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 99), st.sampled_from([None, "a", "he", " ", ["t ", "n"]]), st.booleans())
def test_a_session_holds_what_it_was_given_and_what_it_gave(tiny_model, seed, stop, streamed):
    # Whole characters only, so that the texts can be compared.
    broken = [i for i in range(300) if not tiny_model.tokenizer.token_bytes(i).isascii()]
    options = {
        "temperature": 1,
        "seed": seed,
        "stop": stop,
        "logit_bias": dict.fromkeys(broken, -np.inf),
    }
    session = tiny_model.session("The cat")
    expected = tiny_model.generate("The cat", 20, **options)
    assert "".join(tiny_model.stream("The cat", 20, **options)) == expected
    text = "".join(session.stream(20, **options)) if streamed else session.generate(20, **options)
    assert text == expected
    logits = session.feed(" sat")
    assert tiny_model.tokenizer.decode(session.ids) == f"The cat{text} sat"
    assert np.array_equal(logits, tiny_model(session.ids[-32:])[-1])


@pytest.mark.parametrize("closed", [False, True])
def test_a_stream_that_is_left_keeps_the_pieces_that_it_gave(closed, real_model, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", "1")  # the engine is then several tokens ahead
    session = real_model.session(PROMPT)
    stream = session.stream(15)
    given_so_far = "".join(next(stream) for _ in range(4))
    if closed:
        stream.close()
    assert real_model.tokenizer.decode(session.ids) == PROMPT + given_so_far
    assert given_so_far + session.generate(11) == SENTENCE
    del stream
    assert real_model.tokenizer.decode(session.ids) == PROMPT + SENTENCE


def test_a_stream_whose_session_has_changed_ends_with_an_error(tiny_model):
    session = tiny_model.session("The cat")
    stream = session.stream(9, stop_at_eos=False)
    next(stream)
    session.rewind(1)
    ids = session.ids
    with pytest.raises(RuntimeError, match="session has changed"):
        next(stream)
    assert session.ids == ids


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 99), st.sampled_from([None, "he?", ["e?", "t?", "n?"]]))
def test_between_pieces_a_session_holds_no_text_that_is_held_back(tiny_model, seed, stop):
    options = {"temperature": 1, "seed": seed, "stop": stop}
    session, text = tiny_model.session("The cat"), "The cat"
    at_once = session.fork()
    at_once.generate(40, **options)
    for piece in session.stream(40, **options):
        text += piece
        assert tiny_model.tokenizer.decode(session.ids) == text
    assert session.ids == at_once.ids


def test_a_stream_that_is_dropped_does_not_disturb_the_next(tiny_model):
    session = tiny_model.session("The cat")
    stream = session.stream(9, stop_at_eos=False)
    next(stream)
    expected = session.fork().generate(5)
    stream = session.stream(5)  # only now is the first one dropped
    assert "".join(stream) == expected


def test_what_another_thread_feeds_during_a_generation_is_not_lost(tiny_model):
    feeds = []

    def feed_meanwhile(x, positions):
        if positions[0] > 1 and not feeds:
            feeds.append(pool.submit(session.feed, 3))
        wait(feeds, timeout=0.02)

    with ThreadPoolExecutor(1) as pool:
        session = tiny_model.with_hooks({"final_norm": feed_meanwhile}).session([1, 2])
        options = {"stop_at_eos": False, "details": True}
        new = session.generate(5, **options).ids
    assert session.ids == (1, 2, *new, 3)


@pytest.mark.parametrize("streamed", [False, True])
def test_no_feed_vanishes_while_another_thread_generates(tiny_model, streamed):
    session, fed = tiny_model.session([1, 2], keep=8), threading.Event()
    options = {"stop_at_eos": False, "logit_bias": {65: 1e3}}

    def generate():
        while not fed.is_set():
            if not streamed:
                session.generate(1, **options)
                continue
            with contextlib.suppress(RuntimeError):  # a feed between two pieces ends a stream
                list(session.stream(2, **options))

    with ThreadPoolExecutor(1) as pool:
        generating = pool.submit(generate)
        for _ in range(300):
            tiny_model.feed([session], [3])
            session.feed(3)
        fed.set()
        generating.result()
    assert session.ids.count(3) == 600


def test_special_tokens_in_sessions(real_model):
    turn = "Hello<|endoftext|>"
    assert 50256 not in real_model.session(turn).ids
    session = real_model.session(turn, allow_special=True).fork()
    session.feed(turn)
    assert session.ids == (15496, 50256) * 2
    real_model.feed([session], [turn], allow_special=False)
    assert session.ids.count(50256) == 2


def test_embeddings_have_a_row_for_each_text(tiny_model):
    assert tiny_model.embed([]).shape == (0, 48)
    assert tiny_model.embed([], pool=None) == []
    assert np.array_equal(tiny_model.embed("The cat"), tiny_model.embed(["a", "The cat"])[1:])


MISTAKES = [
    (r"write model\.generate_ids", lambda model: model.generate([6109, 3626])),
    (r"write model\.generate_ids", lambda model: model.generate(np.array([[1, 2]]))),
    (r"write model\.session\(ids\)\.stream", lambda model: model.stream([1, 2])),
    (
        "no option do_sample; it takes.*temperature",
        lambda model: model.generate("a", do_sample=True),
    ),
    ("every token, leave it out", lambda model: model.generate("a", temperature=1, top_k=0)),
    ("stream has no option num_beams", lambda model: model.stream("a", num_beams=2)),
    ("stream has no option n;", lambda model: model.session("a").stream(n=2)),
    ("min_p=0.1 has no effect", lambda model: model.generate("a", min_p=0.1)),
    ("with a temperature", lambda model: model.generate("a", num_beams=2, temperature=1)),
    ("with stop:", lambda model: model.generate("a", num_beams=2, stop="b")),
    ("with stop_at_eos", lambda model: model.generate("a", num_beams=2, stop_at_eos=False)),
    ("needs num_beams", lambda model: model.generate("a", length_penalty=2)),
    ("need a temperature", lambda model: model.generate("a", n=2)),
    ("num_beams of at least 3", lambda model: model.generate("a", n=3, num_beams=2)),
    ("must be above 0", lambda model: model.generate("a", repetition_penalty=0)),
    ("logit_bias must be from 0 to 299", lambda model: model.generate("a", logit_bias={300: 1})),
    ("logit_bias must be an integer", lambda model: model.generate("a", logit_bias={"the": 1})),
    (r"logit_bias\[1\] must be finite", lambda model: model.generate("a", logit_bias={1: np.inf})),
    ("keep must be from 1 to 32", lambda model: model.generate("a", keep=33)),
    (r"texts\[1\] has no tokens", lambda model: model.embed(["a", ""])),
    (r"texts\[0\] has 40 tokens", lambda model: model.embed(["x" * 40])),
    ("layer must be from -3 to 2", lambda model: model.embed(["a"], layer=3)),
    ("pool must be", lambda model: model.embed(["a"], pool="max")),
    ("must be a function", lambda model: model.with_hooks({"final_norm": 0})),
]


@pytest.mark.parametrize(("message", "call"), MISTAKES)
def test_a_mistake_says_what_to_write(message, call, tiny_model):
    with pytest.raises((TypeError, ValueError), match=message):
        call(tiny_model)
