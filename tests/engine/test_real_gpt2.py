"""The published weights: accuracy in each dtype, and the guarantees at full size."""

import math
from pathlib import Path

import numpy as np
import pytest
from engine_tools import DTYPES, assert_same_bits, log_softmax, logits_behind

from gptkern import GPT2, reference

pytestmark = [pytest.mark.real_weights, pytest.mark.large]

GPT2_124M, DISTILGPT2 = "openai-community/gpt2", "distilbert/distilgpt2"
PROMPT = "Every effort moves you"
SENTENCE = " forward.\n\nThe first step is to understand the importance of your work"

# Mean KL in nats, share of top tokens changed, and change of perplexity. Twice for distilgpt2.
LIMITS = {
    "float32": (1e-7, 0.001, 1e-4),
    "int16": (2e-6, 0.003, 1e-4),
    "bfloat16": (0.0005, 0.015, 0.002),
    "int8": (0.004, 0.04, 0.01),
}


@pytest.fixture(scope="module")
def prose(real_model):
    text = Path(__file__).with_name("prose.txt").read_text(encoding="utf-8")
    return np.array(real_model.tokenizer.encode(text)[:1025])


@pytest.fixture(scope="module")
def ids(real_model, prose):
    """1,025 tokens: half prose, half source code."""
    code = real_model.tokenizer.encode(Path(__file__).with_name("code.txt").read_text("utf-8"))
    return np.array([*prose[:512], *code][:1025])


@pytest.fixture(scope="module")
def oracle_logits(ids):
    # Kept as float32, which halves 400 MB and moves a logit by less than 2e-5.
    return {
        source: reference.GPT2.from_pretrained(source)(ids[:1024]).astype(np.float32)
        for source in (GPT2_124M, DISTILGPT2)
    }


@pytest.fixture(scope="module")
def model(dtype, device):
    return GPT2.from_pretrained(GPT2_124M, dtype=dtype, device=device, threads=2)


def compare(logits, expected, targets):
    """For each position: the KL from `expected`, and both log-probabilities of the target."""
    found = []
    for row, true_row, target in zip(logits, expected, targets, strict=True):
        ours, true = log_softmax(row), log_softmax(true_row)
        found.append(((np.exp(true) * (true - ours)).sum(), ours[target], true[target]))
    return np.transpose(found)


def assert_accurate(model, ids, expected, slack):
    logits = model(ids[:1024])
    kl, ours, true = compare(logits, expected, ids[1:])
    (score,) = model.score_ids([ids])
    most_kl, most_changed, most_drift = (slack * limit for limit in LIMITS[model.dtype])
    assert kl.mean() <= most_kl
    assert np.mean(logits.argmax(axis=-1) != expected.argmax(axis=-1)) <= most_changed
    assert score.perplexity == pytest.approx(math.exp(-true.mean()), rel=most_drift)
    if model.device == "cpu":
        np.testing.assert_allclose(score.logprobs, ours, rtol=0, atol=5e-5)
        chosen = logits[np.arange(1024), ids[1:], None]
        np.testing.assert_array_equal(score.ranks, 1 + (logits > chosen).sum(axis=-1))


def assert_logprobs_match(model, ids, logits, expected):
    _, ours, true = compare(logits, expected, ids[1:])
    assert np.abs(ours - true).max() <= 1e-3
    assert np.abs(model.score_ids([ids])[0].logprobs - true).max() <= 1e-3


def test_float32_matches_the_oracle(prose, device):
    model = GPT2.from_pretrained(GPT2_124M, device=device)
    expected = reference.GPT2.from_pretrained(GPT2_124M)(prose[:1024])
    for length in (1, 7, 64, 1024):
        logits = model(prose[:length])
        assert np.abs(logits - expected[:length]).max() <= 2e-3
        assert_logprobs_match(model, prose[: length + 1], logits, expected[:length])


def test_float32_matches_the_oracle_on_code_but_for_a_shift(ids, oracle_logits, device):
    """At a few positions in code, float32 shifts all logits together by 0.01, as in PyTorch."""
    model = GPT2.from_pretrained(GPT2_124M, device=device)
    logits, expected = model(ids[:1024]), oracle_logits[GPT2_124M]
    errors = logits - expected
    assert np.abs(errors - errors.mean(axis=-1, keepdims=True)).max() <= 2e-3
    assert_logprobs_match(model, ids, logits, expected)


def test_the_sentence_in_both_loops(device):
    model = GPT2.from_pretrained(GPT2_124M, device=device)
    assert model.generate(PROMPT, 15) == SENTENCE
    assert model.generate(PROMPT, 15, use_cache=False) == SENTENCE


def test_each_dtype_keeps_the_answers(model, ids, oracle_logits):
    assert_accurate(model, ids, oracle_logits[GPT2_124M], slack=1)


def test_each_dtype_keeps_distilgpt2s_answers(ids, oracle_logits, dtype, device):
    model = GPT2.from_pretrained(DISTILGPT2, dtype=dtype, device=device)
    assert_accurate(model, ids, oracle_logits[DISTILGPT2], slack=2)


def test_picked_tokens_are_the_full_heads(model, ids):
    if model.device != "cpu":
        pytest.skip("exact agreement between batch shapes is promised on the CPU only")
    prompts = [
        ids[start : start + length].tolist() for start, length in [(0, 1), (90, 50), (600, 9)]
    ]
    options = {"max_new_tokens": 30, "stop_at_eos": False}
    for prompt, new in zip(prompts, model.generate_ids(prompts, **options), strict=True):
        assert new == logits_behind(model, prompt, new).argmax(axis=-1).tolist()

    options |= {"temperature": 50, "top_k": 50, "seed": 1}
    (new,) = model.generate_ids(prompts[:1], **options)
    logits = logits_behind(model, prompts[0], new)
    assert (logits > logits[np.arange(30), new, None]).sum(axis=-1).max() < 50
    assert (
        model.generate_ids(prompts[:1] * 20, **options | {"max_new_tokens": 10}) == [new[:10]] * 20
    )


@pytest.mark.parametrize("precision", DTYPES)
def test_threads_batches_and_the_cache_do_not_change_a_bit(precision, ids):
    batch = ids[:140].reshape(2, 70)
    model = GPT2.from_pretrained(GPT2_124M, dtype=precision, threads=1)
    alone, prompt = model(batch[1]), batch[1, :3].tolist()
    new = model.generate_ids([prompt], 5, use_cache=False)
    for threads in (2, 5):
        model = GPT2.from_pretrained(GPT2_124M, dtype=precision, threads=threads)
        assert_same_bits(model(batch)[1], alone)
        assert_same_bits(model(batch[1, :1]), alone[:1])
        assert model.generate_ids([prompt], 5) == new
