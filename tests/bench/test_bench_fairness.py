"""The race gives every runtime the same work, and no speed to a wrong answer."""

import os
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from bench import jobs
from bench.agreement import Agreement
from bench.race import command as race
from bench.race.referee import Referee
from bench.runtimes import Runtime
from bench.runtimes.gptkern import Gptkern
from bench.timing import take_turns
from gptkern import Config

STANDARD = jobs.standard(Config(), list(range(2000)), [[0, 1, 2]])
ROWS = [[1, 2, 3], [4, 5, 6]]
SMALL = {
    "batch": jobs.generating(Config(), ROWS, 8),
    "prompt": jobs.reading(Config(), ROWS[0]),
    "score": jobs.scoring(Config(), ROWS),
}


@pytest.fixture
def ours(tiny_folder):
    return Gptkern(tiny_folder, "float32", 1)


class Careless(Runtime):
    """Its last token is wrong, and so are its scores, by a hundredth."""

    def __init__(self, right):
        self.right = right

    def generate(self, rows, new_tokens):
        return [[*reply[:-1], reply[-1] ^ 1] for reply in self.right.generate(rows, new_tokens)]

    def score(self, rows):
        return [scores - 0.01 for scores in self.right.score(rows)]


def in_this_process(runtime):
    return SimpleNamespace(call=lambda function, *arguments: function(runtime, *arguments))


def one_round(name, runtimes, judge, kl=0):
    notes = []
    harness = SimpleNamespace(
        jobs=SMALL,
        worker=lambda entry: in_this_process(runtimes[entry]),
        report=SimpleNamespace(note=notes.append),
    )
    field = {entry: race.Errors(Agreement(kl, 1)) for entry in runtimes}
    run = partial(race._run, harness, field, Referee(in_this_process(judge)), name)
    found = take_turns({entry: partial(run, entry) for entry in field}, rounds=1)
    return field, found.rounds, notes


@pytest.mark.parametrize("name", SMALL)
def test_a_peer_with_wrong_answers_is_named_and_gets_no_speed(ours, name):
    field, rates, (note,) = one_round(name, {"a:float32": ours, "b:float32": Careless(ours)}, ours)
    assert list(field) == list(rates) == ["a:float32"]
    assert note.startswith("b:float32 is left out") and f"answers to {name} are off" in note


def test_a_rough_type_may_be_off_by_what_its_kl_explains(ours):
    field, *_ = one_round("score", {"b:int8": Careless(ours)}, ours, kl=1e-4)
    assert field["b:int8"].worst_run == pytest.approx(0.01, rel=1e-3)


def test_a_wrong_answer_of_our_own_ends_the_race(ours):
    with pytest.raises(RuntimeError, match="answers to batch are off"):
        one_round("batch", {"gptkern:int8": Careless(ours)}, ours)


def test_each_round_keeps_the_order_of_jobs_and_reverses_that_of_entries():
    turns = []
    heats = jobs.heats(
        ["decode", "undrafted", "score"],
        ["gptkern:float32", "peer:float32"],
        lambda job, entry: lambda _: turns.append(f"{job}-{entry[0]}") or len(turns),
    )
    found = take_turns(*heats, rounds=2)
    forth = ["decode-g", "decode-p", "undrafted-g", "score-g", "score-p"]
    assert turns == [*forth, "decode-p", "decode-g", "undrafted-g", "score-p", "score-g", *forth]
    ours, theirs = ("decode", "gptkern:float32"), ("decode", "peer:float32")
    assert (found.warm_up[ours], found.ratios(ours, theirs)) == (1, [7 / 6, 11 / 12])


def test_the_prompt_job_fills_a_session(ours, monkeypatch):
    session = ours.model.session()
    monkeypatch.setattr(type(ours.model), "session", lambda _: session)
    _, results = jobs.run(ours, SMALL["prompt"])
    assert session.ids == tuple(ROWS[0])
    assert results == [[np.argmax(ours.logits(ROWS[0])[-1])]]


def test_each_round_decodes_another_prompt_with_drafts_and_without(monkeypatch):
    monkeypatch.delenv("GPTKERN_DRAFT", raising=False)
    seen = []

    class Witness:
        def generate(self, rows, new_tokens):
            seen.append((rows[0][0], os.environ.get("GPTKERN_DRAFT")))
            return [[0] * new_tokens]

    for turn in range(2):
        for name in ("decode", "undrafted"):
            jobs.run(Witness(), STANDARD[name].in_round(turn))
    assert seen == [(0, None), (0, "0"), (64, None), (64, "0")]
