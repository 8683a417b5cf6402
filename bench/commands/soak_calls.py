"""The calls that the soak mixes. Each takes a model and a seed, which fix its result to the bit."""

from collections.abc import Callable
from itertools import islice
from random import Random
from typing import Any

import numpy as np

from bench import texts
from gptkern import GPT2, CheckpointError, ops

_SENTENCES = texts.sentences(None)


def _rows(model: GPT2, chance: Random, longest: int) -> list[list[int]]:
    ids = range(model.config.vocab_size)
    return [chance.choices(ids, k=chance.randint(1, longest)) for _ in range(chance.randint(1, 5))]


def logits(model: GPT2, chance: Random) -> object:
    return model(_rows(model, chance, min(24, model.config.context_length))[0]).tobytes()


def generate(model: GPT2, chance: Random) -> object:
    rows = _rows(model, chance, model.config.context_length)
    return model.generate_ids(rows, chance.randint(1, 8), use_cache=chance.random() < 0.7)


def sample(model: GPT2, chance: Random) -> object:
    limits: dict[str, Any] = chance.choice([{}, {"top_k": 40}, {"top_p": 0.9}])
    prompts = chance.sample(_SENTENCES, 3)
    return model.generate(prompts, 6, temperature=0.9, seed=7, stop="e ", **limits)


def decode_with_options(model: GPT2, chance: Random) -> object:
    ways: list[dict[str, Any]] = [
        {"num_beams": 3, "n": 2},
        {"temperature": 1, "min_p": 0.1, "n": 3},
        {},
    ]
    rows, keep = _rows(model, chance, model.config.context_length), model.config.context_length // 2
    options = {"repetition_penalty": 1.2, "no_repeat_ngram_size": 2, "keep": keep, "seed": 7}
    return repr(model.generate_ids(rows, 5, details=True, **options, **chance.choice(ways)))


def sessions(model: GPT2, chance: Random) -> object:
    rows = _rows(model, chance, model.config.context_length // 2)
    root = model.session(rows[0])
    forks = [root.fork() for _ in rows]
    logits = model.feed(forks, rows)
    root.rewind(chance.randrange(len(rows[0])))
    piece = next(forks[0].stream(50), None)
    return logits.tobytes(), root.generate(3), piece, forks[0].feed(1).tobytes()


def hooks(model: GPT2, chance: Random) -> object:
    site = chance.choice(["blocks.0.z", "blocks.0.k", "blocks.0.mlp_post", "final_norm"])
    patched = model.with_hooks({site: lambda x, _: x[::-1]})
    rows = _rows(model, chance, min(24, model.config.context_length))
    seen = patched.activations(rows[0], [site])[site]
    return (
        seen.tobytes(),
        patched.generate_ids(rows, 2),
        patched.embed(chance.choice(_SENTENCES)[:24]).tobytes(),
    )


def abandoned_stream(model: GPT2, chance: Random) -> object:
    return list(islice(model.stream(chance.choice(_SENTENCES), 500), chance.randint(0, 4)))


def score(model: GPT2, chance: Random) -> object:
    scores = model.score_ids(_rows(model, chance, model.config.context_length + 20))
    return [(s.logprobs.tobytes(), s.ranks.tobytes(), s.entropy_bits.tobytes()) for s in scores]


def score_text(model: GPT2, chance: Random) -> object:
    first, second = chance.sample(_SENTENCES, 2)
    pairs = [(first, " yes"), (first, " no"), (second, " no")]
    return repr(model.word_surprisal([first, second])), model.loglikelihood(pairs)


def look_inside(model: GPT2, chance: Random) -> object:
    trace = model.inspect(_rows(model, chance, min(12, model.config.context_length))[0])
    return trace.attention.tobytes(), model.logit_lens(trace.hidden[:, -1]).tobytes()


def kernels(model: GPT2, chance: Random) -> object:
    normal = np.random.default_rng(chance.getrandbits(32)).standard_normal
    rows, width, threads = chance.randint(1, 70), chance.randint(1, 130), model.threads
    x, b = normal((2, rows, width)), ops.pack(normal((width, 300)), model.dtype, threads=threads)
    x = ops.layer_norm(x, normal(width), normal(width), threads=threads)
    x = ops.attention(x, x, x, mask=normal((rows, rows)) < 1, threads=threads)
    losses = ops.linear_cross_entropy(x, b, np.zeros((2, rows), int), threads=threads)
    x = ops.gelu(ops.matmul(x, b, threads=threads), threads=threads)
    return losses.tobytes(), ops.softmax(x, threads=threads).tobytes()


def bad_input(model: GPT2, chance: Random) -> object:
    config = model.config
    mistakes: list[Callable[[], object]] = [
        lambda: model([1] * (config.context_length + 1)),
        lambda: model([0.5]),
        lambda: model.generate_ids([[1], [config.vocab_size]]),
        lambda: model.generate("a", top_k=5),
        lambda: model.score(["fine", "\ud800"]),
        lambda: model.score_ids([[1, 2]], stride=0),
        lambda: model.session([1]).rewind(2),
        lambda: model.with_hooks({"final_norm": lambda x, _: x[0]}).session([1]),
        lambda: ops.matmul(np.ones((2, 3)), np.ones((4, 5))),
        lambda: GPT2.from_pretrained(__file__),
    ]
    try:
        chance.choice(mistakes)()
    except (ValueError, TypeError, CheckpointError) as error:
        return repr(error)
    raise AssertionError("a bad input was accepted")


CALLS = [
    *(logits, generate, sample, abandoned_stream, score, score_text, look_inside),
    *(decode_with_options, sessions, hooks, kernels, bad_input),
]
