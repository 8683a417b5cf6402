"""`process=`: a function of the user's between the logits and each token."""

import dataclasses
import gc
import signal
import weakref

import numpy as np
import pytest

from gptkern import GPT2, Config

ROWS = [[5, 6, 7], [9], [1, 2, 3, 4] * 10]  # the last is longer than the context
WAYS = {
    "greedy": {},
    "sampled": {"temperature": 1.0, "seed": 3},
    "filtered": {"temperature": 0.7, "top_k": 20, "top_p": 0.9, "min_p": 0.01, "seed": 4, "n": 3},
    "beams": {"num_beams": 3, "n": 2},
}
PENALTIES = {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "logit_bias": {8: 2.0}}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
with_and_without_beams = pytest.mark.parametrize("num_beams", [1, 2])


def idle(ids, logits):
    return logits


def only(allowed):
    def process(ids, logits):
        kept = np.full_like(logits, -np.inf)
        kept[allowed] = logits[allowed]
        return kept

    return process


@pytest.fixture(scope="module", params=["float32", "int16", "bfloat16", "int8"])
def wide_model(request, make_weights):
    """With so many tokens that, without a process, the head takes its shortcut."""
    config = Config(9000, 32, 64, 2, 2, eos_id=11)
    return GPT2.from_state_dict(make_weights(config), config=config, dtype=request.param, threads=2)


@each_way
def test_unchanged_logits_change_no_token(wide_model, way, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", "1")
    for more in ({}, PENALTIES | {"min_new_tokens": 4, "details": True}, {"use_cache": False}):
        plain = wide_model.generate_ids(ROWS, 12, **way, **more)
        assert wide_model.generate_ids(ROWS, 12, **way, **more, process=idle) == plain


@each_way
def test_a_process_that_adds_and_bans_is_logit_bias(wide_model, way):
    random = np.random.default_rng(0)
    shift = random.standard_normal(9000, np.float32)
    shift[random.random(9000) < 0.5] = -np.inf
    options = {"max_new_tokens": 8, "details": True, **way}
    biased = wide_model.generate_ids(ROWS, **options, logit_bias=dict(enumerate(shift.tolist())))
    assert wide_model.generate_ids(ROWS, **options, process=lambda _, x: x + shift) == biased
    assert wide_model.generate_ids(ROWS, **options) != biased


def test_it_sees_each_step_once_with_the_prompt_and_after_the_penalties(tiny_model, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", "1")
    seen = []

    def watch(ids, logits):
        seen.append((ids, logits))
        return logits

    (new,) = tiny_model.generate_ids(
        [[5, 6]], 9, stop_at_eos=False, logit_bias={3: -np.inf, 4: 1.5}, process=watch
    )
    assert [ids for ids, _ in seen] == [[5, 6, *new[:count]] for count in range(9)]
    for ids, logits in seen:
        expected = tiny_model(ids)[-1]
        expected[[3, 4]] += [-np.inf, 1.5]
        assert logits.dtype == np.float32
        np.testing.assert_array_equal(logits, expected)


def test_in_beams_it_sees_log_probabilities(tiny_model):
    totals = []

    def watch(ids, logprobs):
        totals.append(np.exp(logprobs).sum())
        return logprobs

    tiny_model.generate_ids([[5]], 3, num_beams=2, process=watch)
    assert totals == pytest.approx([1] * 5, abs=1e-5)


def test_every_way_to_generate_takes_it(tiny_model):
    def spell(ids, logits):
        return only([tiny_model.tokenizer.encode("abc")[len(ids) % 3]])(ids, logits).tolist()

    session, options = tiny_model.session("a"), {"max_new_tokens": 5, "process": spell}
    assert tiny_model.generate(["a", "ab"], **options) == ["bcabc", "cabca"]
    assert "".join(tiny_model.stream("a", **options, stop="ab")) == "bc"
    assert session.generate(**options, num_beams=2) == "bcabc"
    assert "".join(session.stream(**options, temperature=5.0)) == "abcab"
    assert tiny_model.tokenizer.decode(session.ids) == "abcabcabcab"
    np.testing.assert_array_equal(session.logits, tiny_model(session.ids)[-1])


@with_and_without_beams
def test_it_may_lift_a_ban_and_end_a_text(tiny_model, num_beams):
    def process(ids, logits):
        return np.where(np.arange(300) == (7 if len(ids) < 3 else 299), 0, -np.inf)

    options = {"logit_bias": {7: -np.inf}, "num_beams": num_beams, "details": True}
    (result,) = tiny_model.generate_ids([[1]], 9, **options, process=process)
    assert (result.ids, result.finish_reason) == ([7, 7], "eos")


@with_and_without_beams
def test_spare_ids_are_shown_as_banned_and_stay_so(write_checkpoint, num_beams):
    model = GPT2.from_pretrained(write_checkpoint(Config(320, 32, 48, 3, 1)))

    def favour_spare_ids(ids, logits):
        assert np.isinf(logits).tolist() == [False] * 300 + [True] * 20
        logits[300:] = 1e6
        return logits

    plain = model.generate("a", 3, num_beams=num_beams)
    assert model.generate("a", 3, num_beams=num_beams, process=favour_spare_ids) == plain


def test_infinity_forces_a_token_but_cannot_rank_beams(tiny_model):
    def force(ids, logits):
        logits[7] = np.inf
        return logits

    assert tiny_model.generate_ids([[1]], 2, temperature=1.0, process=force) == [[7, 7]]
    with pytest.raises(ValueError, match=r"returned \+inf"):
        tiny_model.generate_ids([[1]], 2, num_beams=2, process=force)


def test_a_beam_with_every_token_banned_is_dropped(tiny_model):
    def process(ids, logits):
        return only([] if ids[-1] == 7 else [7, 8])(ids, logits)

    (results,) = tiny_model.generate_ids([[1]], 3, num_beams=2, n=2, process=process)
    assert sorted(results) == [[8, 8, 7], [8, 8, 8]]


def press_ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


MISTAKES = {
    "raises": (ZeroDivisionError, "by zero", lambda *_: 1 / 0),
    "Ctrl-C": (KeyboardInterrupt, None, press_ctrl_c),
    "None": (TypeError, "returned None", lambda *_: None),
    "a mask": (TypeError, "returned a mask", lambda x, *_: x > 0),
    "text": (TypeError, "real numbers", lambda *_: "logits"),
    "short": (ValueError, r"shape \(299,\).* \(300,\)", lambda x, *_: x[1:]),
    "a batch": (ValueError, r"shape \(1, 300\)", lambda x, *_: x[None]),
    "an id": (ValueError, r"shape \(\)", lambda x, *_: x.argmax()),
    "NaN": (ValueError, "returned NaN", lambda x, *_: np.append(x[1:], np.nan)),
    "all banned": (ValueError, "every token is banned", lambda x, *_: x - np.inf),
    "its model": (RuntimeError, "process function", lambda x, model, _: model([1])),
    "generates": (RuntimeError, "process function", lambda x, model, _: model.generate("a")),
    "its session": (RuntimeError, "process function", lambda x, _, session: session.feed(1)),
    "rewinds": (RuntimeError, "process function", lambda x, _, session: session.rewind(1)),
}


@with_and_without_beams
@pytest.mark.parametrize(("error", "words", "mistake"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_an_error_and_changes_nothing(tiny_model, num_beams, error, words, mistake):
    session, options = tiny_model.session([1, 2]), {"num_beams": num_beams, "min_new_tokens": 5}
    logits, expected = session.logits, session.fork().generate(5, **options)

    def process(ids, logits):
        return logits if len(ids) < 4 else mistake(logits, tiny_model, session)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(error, match=words):
            session.generate(5, **options, process=process)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert session.ids == (1, 2)
    np.testing.assert_array_equal(session.logits, logits)
    assert session.generate(5, **options) == expected


def test_a_stream_that_fails_keeps_the_pieces_that_it_gave(tiny_model):
    session, letter = tiny_model.session("b"), tiny_model.tokenizer.encode("a")
    stream = session.stream(process=lambda ids, x: only(letter * (len(ids) < 3))(ids, x))
    assert [next(stream), next(stream)] == ["a", "a"]
    with pytest.raises(ValueError, match="every token is banned"):
        next(stream)
    assert tiny_model.tokenizer.decode(session.ids) == "baa"


@with_and_without_beams
def test_the_models_own_nan_is_not_blamed_on_it(tiny_config, make_weights, num_beams):
    weights = make_weights(tiny_config)
    weights["wpe.weight"][:] = 3e38
    model = GPT2.from_state_dict(weights, config=tiny_config)
    with pytest.raises(ValueError, match="the model's logits are NaN"):
        model.generate_ids([[1]], 2, num_beams=num_beams, process=idle)


def test_it_may_call_another_model(tiny_model, tiny_config):
    other = GPT2.random(tiny_config)
    led = tiny_model.generate_ids([[1]], 5, process=lambda ids, _: other(ids)[-1])
    assert led == other.generate_ids([[1]], 5)


def test_it_lives_as_long_as_its_stream_even_if_it_holds_it(tiny_model):
    class Process:
        __call__ = staticmethod(idle)

    process = Process()
    stream = process.stream = tiny_model.stream("a", process=process)
    alive = weakref.ref(process)
    del process
    gc.collect()
    assert next(stream) == next(tiny_model.stream("a"))
    del stream
    gc.collect()
    assert alive() is None


def test_what_cannot_work_fails_at_the_call(tiny_folder):
    model = GPT2.from_pretrained(tiny_folder)
    with pytest.raises(TypeError, match="process must be a function"):
        model.stream("a", process=[idle])
    model._network = dataclasses.replace(model._network, device="cuda")
    with pytest.raises(ValueError, match="process needs device='cpu'"):
        model.stream("a", process=idle)
