"""Shapes and comparisons for the tests of whole models."""

from functools import partial

import numpy as np
from rounding import allowed_errors

from gptkern import Config, _engine

DTYPES = ["float32", "int16", "bfloat16", "int8"]

# No size is a whole number of vectors, and the context spans three pages of the cache.
SMALL = Config(vocab_size=211, context_length=140, emb_dim=38, n_heads=2, n_layers=2, qkv_bias=True)


def random_ids(config, *shape, seed=0):
    return np.random.default_rng(seed).integers(config.vocab_size, size=shape)


def random_rows(config, lengths, seed=0):
    return [random_ids(config, n, seed=seed + row).tolist() for row, n in enumerate(lengths)]


def start(model, prompts, max_new_tokens, **options):
    """A generation in the engine, to be taken a step at a time."""
    engine, config = model._network.engine, model.config
    sessions = tuple(
        engine.session(np.array(ids, np.int32), config.context_length) for ids in prompts
    )
    options = _engine.Options(
        max_new_tokens=max_new_tokens, **{"n_choices": config.vocab_size} | options
    )
    return engine.generate(sessions, np.arange(len(prompts), dtype=np.uint64), options)


def finish(generation):
    return [ids for ids, _, _ in generation.finish()]


def counted(model, call):
    """What the engine did during a call: "rows_run" by the layers, and "shortlisted_picks"."""
    engine = model._network.engine
    before = engine.counts()
    call()
    return {name: count - before[name] for name, count in engine.counts().items()}


def window(ids, config, keep=None):
    """The ids that the model sees."""
    step = config.context_length - (keep or config.context_length) + 1
    return next(
        ids[at:] for at in range(0, len(ids), step) if len(ids) - at <= config.context_length
    )


def adjusted(
    logits,
    ids,
    n_new,
    eos,
    logit_bias=None,
    repetition_penalty=1,
    no_repeat_ngram_size=0,
    min_new_tokens=0,
):
    """The logits after `ids`, as the options change them."""
    logits, seen, size = logits.copy(), list(set(ids)), no_repeat_ngram_size
    for id_, bias in (logit_bias or {}).items():
        logits[id_] += bias
    logits[seen] = np.where(
        logits[seen] < 0, logits[seen] * repetition_penalty, logits[seen] / repetition_penalty
    )
    for gram in zip(*(ids[at:] for at in range(size)), strict=False):
        if list(gram[:-1]) == ids[len(ids) - size + 1 :]:
            logits[gram[-1]] = -np.inf
    if n_new < min_new_tokens:
        logits[eos] = -np.inf
    return logits


def log_softmax(logits):
    shifted = logits - logits.max(axis=-1, keepdims=True).astype(np.float64)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    assert actual.shape == expected.shape
    if actual.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(actual, expected)
        raise AssertionError("the values are equal, but the signs of zeros or NaNs differ")


def logits_behind(model, prompt, new):
    """The logits that each new token was picked from, by plain calls of `model`."""
    ids, context = [*prompt, *new], model.config.context_length
    within = model(ids[:-1][:context])[len(prompt) - 1 :]
    ends = range(max(len(prompt), context + 1), len(ids))
    return np.array([*within, *(model(ids[end - context : end])[-1] for end in ends)])


def errors_behind(oracle, dtype, prompt, new):
    """The largest error allowed to any of those logits, for each new token."""
    allowed = partial(allowed_errors, oracle, dtype)
    allowed.config = oracle.config
    return logits_behind(allowed, prompt, new).max(axis=-1)


def assert_greedy(oracle, prompt, new, dtype):
    """Each token is the oracle's first choice, or so close to it that rounding may swap them."""
    logits = logits_behind(oracle, prompt, new)
    shortfall = logits.max(axis=-1) - logits[np.arange(len(new)), new]
    assert (shortfall <= errors_behind(oracle, dtype, prompt, new)).all()
