import math

import click
import numpy as np
import pytest

import gptkern
from bench import jobs, texts
from bench.agreement import agreement
from bench.race import rivals
from bench.runtimes import batches
from gptkern import Config

FIELD = {
    "gptkern:int8": (900, 0.002),
    "slow:float32": (20, 0),
    "exact:float32": (60, 1e-5),
    "half:float16": (100, 2e-5),
    "blocks:int8": (150, 0.05),
    "rough:int8": (500, 1.5),
    "broken:int8": (800, math.nan),
}
RATES, KL = ({entry: pair[i] for entry, pair in FIELD.items()} for i in (0, 1))


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("float32", "exact:float32"),
        ("int16", "exact:float32"),
        ("bfloat16", "half:float16"),
        ("int8", "blocks:int8"),
    ],
)
def test_the_rival_is_the_fastest_peer_that_is_accurate_enough(dtype, expected):
    assert rivals.rival(dtype, RATES, KL) == expected


def test_there_is_no_rival_without_an_accurate_peer():
    rates = {"gptkern:int8": 900, "rough:int8": 500}
    assert rivals.rival("int8", rates, KL) is None


@pytest.mark.parametrize(("isa", "beyond"), [("avx512_vnni", None), ("avx512_paired", 1.4)])
def test_a_lead_beyond_the_roof_is_required_only_where_it_can_be_passed(monkeypatch, isa, beyond):
    monkeypatch.setattr(gptkern, "info", lambda: {"isa": isa})
    assert rivals.required_lead("score", "float32", rival_rate=600, roof_rate=900) == 1.5
    assert rivals.required_lead("score", "float32", rival_rate=601, roof_rate=900) == beyond


@pytest.mark.parametrize(
    ("isa", "lead"), [("avx512_vnni", 2.1), ("avx512_paired", 2.3), ("avx512", 1.6), ("neon", None)]
)
def test_int16_must_lead_by_what_its_instructions_allow(monkeypatch, isa, lead):
    monkeypatch.setattr(gptkern, "info", lambda: {"isa": isa})
    assert rivals.required_lead("decode", "int16", rival_rate=600, roof_rate=900) == lead


def test_agreement_is_the_kl_from_the_exact_distribution_and_ignores_shifts():
    exact = np.log([[0.75, 0.25], [0.9, 0.1]])
    found = agreement(exact, np.log([[0.4, 0.6], [0.9, 0.1]]) - 100)
    assert found.kl == pytest.approx(
        (0.75 * math.log(0.75 / 0.4) + 0.25 * math.log(0.25 / 0.6)) / 2
    )
    assert found.same_top == 0.5


def test_a_runtime_that_stops_early_gets_no_rate():
    class Hasty:
        def generate(self, rows, new_tokens):
            return [[0] * (new_tokens - 1)]

    with pytest.raises(RuntimeError, match="wrong number of tokens"):
        jobs.rate(Hasty(), jobs.generating(Config(), [[1, 2]], 8))


def test_padded_batches_hold_each_row_once_within_the_budget():
    rows = [[7] * length for length in (2, 9, 3, 4, 2)]
    found = [(indices, padded.shape) for indices, padded in batches(rows, 8)]
    assert found == [([1], (1, 9)), ([3, 2], (2, 4)), ([0, 4], (2, 2))]


def test_a_batch_ends_where_padding_would_cost_more_than_another_pass():
    rows = [[7] * length for length in [9, 8, 8] + [5] * 5]
    assert [padded.shape for _, padded in batches(rows, 384)] == [(3, 9), (5, 5)]
    assert [padded.shape for _, padded in batches(rows, 384, most_padding=20)] == [(8, 9)]


def test_sentences_come_from_lines_or_from_pairs(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbf" + b"Yes.\r\n\r\nNo.\r\n" * 200)
    (tmp_path / "a.jsonl").write_text('{"sentence_good": "Yes.", "sentence_bad": "No."}\n' * 200)
    (tmp_path / "few.txt").write_text("Yes.\n")
    assert texts.sentences(tmp_path / "a.txt") == ["Yes.", "No."] * 128
    assert texts.sentences(tmp_path / "a.jsonl") == ["Yes.", "No."] * 128
    with pytest.raises(click.ClickException, match="256 are needed"):
        texts.sentences(tmp_path / "few.txt")


def test_no_sentence_of_the_job_begins_like_the_one_before(tmp_path):
    (tmp_path / "a.txt").write_text("He runs.\nHe run.\nWe run.\nWe runs.\n" * 128)
    assert texts.sentences(tmp_path / "a.txt") == ["He runs.", "We run."] * 128
    firsts = [text.split()[0] for text in texts.sentences(None)]
    assert len(firsts) == 256
    assert all(map(str.__ne__, firsts, firsts[1:]))
