"""The race gives every runtime the same work, and no speed to a wrong answer."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

from bench import jobs, race
from bench.agreement import Agreement
from bench.referee import Referee
from bench.report import Report
from bench.runtimes import Runtime
from bench.runtimes.gptkern import Gptkern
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


def one_round(name, field, judge, kl=0):
    session = SimpleNamespace(
        job_names=[name],
        jobs=SMALL,
        worker=lambda entry: in_this_process(field[entry]),
        report=Report(None, {}),
        probe=SimpleNamespace(measure=lambda threads: None),
        threads=1,
    )
    runners = {entry: race.Runner(Agreement(kl, 1)) for entry in field}
    race._run_round(session, runners, Referee(in_this_process(judge)), 1)
    return runners, session.report.notes


@pytest.mark.parametrize("name", SMALL)
def test_a_peer_with_wrong_answers_is_named_and_gets_no_speed(ours, name):
    runners, (note,) = one_round(name, {"a:float32": ours, "b:float32": Careless(ours)}, ours)
    assert list(runners) == ["a:float32"] and len(runners["a:float32"].rates[name]) == 1
    assert note.startswith("b:float32 is left out") and f"answers to {name} are off" in note


def test_a_rough_type_may_be_off_by_what_its_kl_explains(ours):
    runners, _ = one_round("score", {"b:int8": Careless(ours)}, ours, kl=1e-4)
    assert runners["b:int8"].worst_error == pytest.approx(0.01, rel=1e-3)


def test_a_wrong_answer_of_our_own_ends_the_race(ours):
    with pytest.raises(RuntimeError, match="answers to batch are off"):
        one_round("batch", {"gptkern:int8": Careless(ours)}, ours)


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
