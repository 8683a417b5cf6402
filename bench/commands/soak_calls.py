"""The calls that the soak mixes. Each takes a model and a seed, which fix its result to the bit."""

from collections.abc import Callable
from functools import cache
from itertools import islice
from random import Random
from types import SimpleNamespace
from typing import Any

import numpy as np

from bench import texts
from gptkern import GPT2, AdamW, CheckpointError, Config, LoRA, Trainer, ops

_SENTENCES = texts.sentences(None)
_TRAINED = Config(200, context_length=40, emb_dim=72, n_heads=3, n_layers=2, tie_weights=True)


def _rows(model: GPT2 | Trainer, chance: Random, longest: int) -> list[list[int]]:
    ids = range(model.config.vocab_size)
    return [chance.choices(ids, k=chance.randint(1, longest)) for _ in range(chance.randint(1, 5))]


def _bytes(arrays: dict[str, Any]) -> list[bytes]:
    return [array.tobytes() for array in arrays.values()]


def _examples(trainer: Trainer, chance: Random) -> tuple[list[list[int]], list[list[int]]]:
    rows = _rows(trainer, chance, min(24, trainer.config.context_length))
    return rows, [row[::-1] for row in rows]


def _squares(outputs: Any, row: int) -> tuple[float, Any]:
    return float(np.square(outputs - row).mean()), 2 * (outputs - row) / outputs.size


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


def sites_of_rows(model: GPT2, chance: Random) -> object:
    site = "blocks.0." + chance.choice(["pattern", "attn_out", "mlp_pre", "mlp_out"])
    patched = model.with_hooks({site: lambda x, _, row: x / (1 + row)})
    rows = _rows(model, chance, min(24, model.config.context_length))
    seen = patched.activations(rows, "blocks.*.pattern")
    return [row.tobytes() for each in seen.values() for row in each], patched.generate_ids(rows, 2)


def gradients(model: GPT2, chance: Random) -> object:
    row = _rows(model, chance, min(24, model.config.context_length))[0]
    if chance.random() < 0.5:
        model = model.with_hooks({"blocks.0.resid_pre": lambda x, _: x / 2})
    return _bytes(model.gradients(row, "*", {row[0]: 1, 0: -1}))


def edited_weights(model: GPT2, chance: Random) -> object:
    normal = np.random.default_rng(chance.getrandbits(32)).standard_normal
    shape = model.config.emb_dim, model.config.feed_forward_dim
    edited = model.with_weights({"h.0.mlp.c_fc.weight": normal(shape) / 10})
    rows = _rows(model, chance, min(24, model.config.context_length))
    return edited.generate_ids(rows, 3), _bytes(edited.weights("h.0.*.bias"))


def chat(model: GPT2, chance: Random) -> object:
    first, second = (sentence[:8] for sentence in chance.sample(_SENTENCES, 2))
    talk = model.conversation()
    talk.generate(first, 4, temperature=1, seed=7)
    list(islice(talk.stream(second, 8), chance.randint(0, 4)))
    return talk.messages, model.chat([{"role": "user", "content": second}], 4)


def own_rule(model: GPT2, chance: Random) -> object:
    def ban_a_third(ids: Any, logits: Any) -> Any:
        logits[len(ids) % 3 :: 3] = -np.inf
        return logits

    ways: list[dict[str, Any]] = [{"num_beams": 2}, {"temperature": 1, "seed": 7, "n": 2}, {}]
    rows = _rows(model, chance, model.config.context_length)
    return model.generate_ids(rows, 3, process=ban_a_third, **chance.choice(ways))


def abandoned_stream(model: GPT2, chance: Random) -> object:
    return list(islice(model.stream(chance.choice(_SENTENCES), 500), chance.randint(0, 4)))


def score(model: GPT2, chance: Random) -> object:
    scores = model.score_ids(_rows(model, chance, model.config.context_length + 20))
    return [(s.logprobs.tobytes(), s.ranks.tobytes(), s.entropy_bits.tobytes()) for s in scores]


def score_text(model: GPT2, chance: Random) -> object:
    first, second = chance.sample(_SENTENCES, 2)
    pairs = [(first, " yes"), (first, " no"), (second, " no")]
    return repr(model.word_surprisal([first, second])), model.loglikelihood(pairs)


def perplexity(model: GPT2, chance: Random) -> object:
    documents = [" ".join(chance.sample(_SENTENCES, n)) for n in (1, chance.randint(1, 12))]
    return repr(model.perplexity(documents))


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


def plain_kernels(model: GPT2, chance: Random) -> object:
    normal = np.random.default_rng(chance.getrandbits(32)).standard_normal
    rows, width, threads = chance.randint(1, 70), chance.randint(1, 130), model.threads
    x, b = normal((rows, width), np.float32), normal((300, width), np.float32).T
    tensor: Any = SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)
    y = ops.matmul(tensor, b, out=np.empty((rows, 300), np.float32), threads=threads)
    found = ops.matmul_backward(y, tensor, b, dtype=model.dtype, threads=threads)
    found += ops.linear_cross_entropy_backward(
        1, x, b, [0] * rows, dtype=model.dtype, threads=threads
    )
    return [array.tobytes() for array in (y, *found)]


def train(model: GPT2, chance: Random) -> object:
    ways: list[dict[str, Any]] = [{"dropout": 0.1}, {"lora": LoRA(2)}, {"trainable": ["h.1.*"]}]
    options = {"dtype": model.dtype, "threads": model.threads, **chance.choice(ways)}
    trainer = Trainer(_TRAINED, optimizer=AdamW(lr=0.01, clip=1), **options)
    inputs, targets = _examples(trainer, chance)
    trainer.step(inputs, targets)
    trainer.step(inputs, targets, loss_weights=[chance.uniform(-1, 1) for _ in inputs])
    trainer.step(inputs, loss=_squares)
    trainer.update(trainer.gradients(inputs, targets)[1])
    return _bytes(trainer.weights()), trainer.model(dtype=model.dtype).generate_ids(inputs, 2)


def train_a_head(model: GPT2, chance: Random) -> object:
    trainer = Trainer(model, n_classes=1, trainable=["score.*", "h.1.*"])
    rows = _rows(model, chance, min(24, model.config.context_length))
    trainer.set_weights({"score.weight": np.ones((1, model.config.emb_dim))})
    return [trainer.step(rows, loss=_squares).loss for _ in range(3)]


@cache
def _shared_trainer(dtype: str) -> Trainer:
    return Trainer(_TRAINED, dtype=dtype, threads=2)


def shared_trainer(model: GPT2, chance: Random) -> object:
    trainer = _shared_trainer(model.dtype)
    inputs, targets = _examples(trainer, chance)
    logprobs = [row.tobytes() for row in trainer.logprobs(inputs, targets)]
    found = trainer.gradients(inputs, loss=_squares)[1]
    return logprobs, _bytes(found), repr(trainer.evaluate(inputs, targets))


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
        lambda: model.with_hooks({"blocks.0.z": lambda x, _: x * np.nan}).score_ids([[1, 2]]),
        lambda: model.generate_ids([[1]], process=lambda _, logits: logits - np.inf),
        lambda: model.with_weights({"ln_f.bias": [0.0]}),
        lambda: _shared_trainer(model.dtype).step([[1, 2]], loss=lambda x, _: (0.0, x[0])),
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
    *(decode_with_options, sessions, hooks, sites_of_rows, edited_weights, chat, own_rule),
    *(perplexity, kernels, plain_kernels, train, shared_trainer, bad_input),
]
FLOAT32_CALLS = [gradients, train_a_head]
