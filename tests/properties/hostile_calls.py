"""Makes hostile calls until one goes wrong: python hostile_calls.py GROUP CHECKPOINT.

Each call is printed before it is made, so that after a crash the last line names it.
"""

import copy
import dataclasses
import inspect
import itertools
import pickle
import random
import signal
import sys
import warnings
import weakref
from collections.abc import Iterator
from functools import partial

import numpy as np
from hostile_values import HUGE, anything, near

import gptkern
from gptkern import GPT2, AdamW, Config, LoRA, Trainer, _engine, ops

CLEAN = (ValueError, TypeError, MemoryError, gptkern.CheckpointError)
HANG_SECONDS = 30  # of processor time, for a call that needs a millisecond
PAIRS = 60


def attempt(label, call, clean):
    print(label, flush=True)
    signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
    try:
        if isinstance(result := call(), Iterator):
            list(itertools.islice(result, 3))
    except clean:
        pass
    except RuntimeError as error:
        if "CUDA" not in str(error):
            raise


def spoil(function, good, clean=CLEAN):
    """Spoils each argument in turn, then pairs. The good call must work before and after."""
    title = getattr(function, "__qualname__", function)
    function(**good)
    common = anything()
    choices = {name: [*near(value), *common] for name, value in good.items()}
    singles = [(name, index) for name in good for index in range(len(choices[name]))]
    chance = random.Random(0)
    pairs = [chance.sample(singles, 2) for _ in range(PAIRS)]
    for case in [*([single] for single in singles), *pairs]:
        changes = {name: choices[name][index] for name, index in case}
        if is_endless(changes):
            continue
        label = [f"{name}={describe(value)}" for name, value in changes.items()]
        attempt(f"{title} {label} {case}", partial(function, **good | changes), clean)
    function(**good)


def is_endless(changes):
    """A fair request, but for hours of work."""
    count, rows = changes.get("max_new_tokens"), map(changes.get, ("rows", "inputs", "targets"))
    many_rows = any(isinstance(each, np.ndarray) and each.shape[:1] == (HUGE,) for each in rows)
    return many_rows or (type(count) is int and 2000 < count < 2**63)


def spoil_public(function, clean=CLEAN, **required):
    """The same for every argument in the signature, so that a new one cannot be missed."""
    bound = inspect.signature(function).bind(**required)
    bound.apply_defaults()
    spoil(function, bound.arguments, clean)


def describe(value):
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}"
    small = isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**65)
    return repr(value) if small else type(value).__name__


def floats(*shape):
    return np.ones(shape, np.float32)


def kernels(_):
    x, vector, q = floats(2, 3), floats(3), floats(2, 3, 4)
    norm = {"scale": vector, "shift": vector}
    for dtype in ("float32", "int16", "bfloat16", "int8"):
        spoil_public(ops.pack, b=floats(3, 4), dtype=dtype)
        packed = ops.pack(floats(3, 4), dtype)
        spoil_public(ops.matmul, a=x, b=packed, bias=floats(4), out=floats(2, 4))
        spoil_public(ops.linear_cross_entropy, x=x, b=packed, targets=np.arange(2))
    spoil_public(ops.matmul, a=x, b=floats(3, 4))
    spoil_public(ops.layer_norm, x=x, **norm)
    spoil_public(ops.add_layer_norm, x=x, residual=x, **norm)
    spoil_public(ops.gelu, x=x)
    spoil_public(ops.softmax, x=x)
    spoil_public(ops.attention, q=q, k=q, v=q, mask=np.ones((3, 3), bool), out=q.copy())


def empty_arrays(_):
    """Every mixture of sizes in which each array, the result too, is empty or tiny."""

    def each(function, *shapes):
        axes = sorted(set("".join(shapes)))
        for sizes in itertools.product([0, 1, HUGE], repeat=len(axes)):
            size = dict(zip(axes, sizes, strict=True))
            given = [tuple(size[axis] for axis in shape) for shape in shapes]
            if all(
                shape.count(HUGE) == 0 or (shape.count(HUGE) == 1 and 0 in shape) for shape in given
            ):
                call = partial(function, *(floats(*shape) for shape in given))
                attempt(f"{function.__name__} {given}", call, CLEAN)

    def packed_product(a, b):
        for dtype in ("int16", "bfloat16", "int8"):
            ops.matmul(a, ops.pack(b, dtype))

    each(ops.matmul, "mk", "kn")
    each(packed_product, "mk", "kn")
    each(ops.layer_norm, "mn", "n", "n")
    each(ops.add_layer_norm, "mn", "mn", "n", "n")
    each(ops.softmax, "mn")
    each(ops.attention, "hqd", "hkd", "hkd")
    each(ops.matmul_backward, "mn", "mk", "kn")
    each(ops.layer_norm_backward, "mn", "mn", "n")
    each(ops.attention_backward, "hqd", "hqd", "hkd", "hkd")


def model_methods(folder):
    model, ids = GPT2.from_pretrained(folder), np.arange(6).reshape(2, 3)
    before = model(ids)
    sampling = {"max_new_tokens": 2, "temperature": 1.0, "top_k": 5, "top_p": 0.9}
    spoil_public(model.__call__, ids=ids)
    spoil_public(model.generate, prompt="a", stop="b", **sampling)
    spoil_public(model.stream, prompt="a", **sampling)
    spoil_public(model.generate_ids, rows=ids, seed=np.arange(2), **sampling)
    spoil_public(model.generate_ids, rows=ids, max_new_tokens=2, num_beams=2, logit_bias={1: 1.0})
    spoil_public(model.session, prompt="a")
    session = model.session("a")
    spoil_public(lambda text_or_ids: session.fork().feed(text_or_ids), text_or_ids=ids[0])
    spoil_public(lambda n: session.fork().rewind(n), n=1)
    spoil_public(model.feed, sessions=[session], rows=[()])
    spoil_public(model.activations, ids=ids[0], sites=["final_norm"])
    spoil_public(model.gradients, ids=ids[0], sites=["blocks.1.z"], d_logits={1: 1.0})
    spoil_public(model.weights)
    spoil_public(model.with_weights, weights={"ln_f.bias": floats(48)})
    spoil_public(model.with_hooks, hooks={"final_norm": print})
    spoil_public(lambda x: model.with_hooks({"final_norm": lambda *_: x})([1]), x=floats(1, 48))
    spoil_public(model.embed, texts=["a"])
    spoil_public(model.next_tokens, prompt="a")
    spoil_public(model.score, text="a b")
    spoil_public(model.perplexity, text="a b")
    spoil_public(model.score_ids, rows=ids)
    spoil_public(model.word_surprisal, text="a b")
    spoil_public(model.cloze, pairs=[("a", "b")])
    spoil_public(model.next_words, context="a", k=1)
    spoil_public(model.loglikelihood, pairs=[("a", " b")])
    spoil_public(model.inspect, ids=ids[0])
    spoil_public(model.logit_lens, hidden=floats(2, model.config.emb_dim))
    classes = dataclasses.replace(model.config, n_classes=2)
    spoil_public(GPT2.random(classes, tokenizer=model.tokenizer).classify, texts="a")
    assert model(ids).tobytes() == before.tobytes()


def loading_and_text(folder):
    config, weights = gptkern.load_weights(folder)
    tokenizer = gptkern.load_tokenizer(folder)
    spoil_public(GPT2.from_pretrained, source=folder)
    spoil_public(GPT2.from_state_dict, mapping=weights, n_heads=config.n_heads)
    spoil_public(GPT2.random, config=Config(8, 4, 4, 1, 1))
    spoil_public(gptkern.load_weights, source=folder)
    spoil_public(gptkern.load_tokenizer, source=folder)
    spoil_public(gptkern.convert, (*CLEAN, OSError), source=folder, folder="new", overwrite=True)
    spoil_public(Config)
    spoil_public(config.num_bytes)
    spoil_public(gptkern.windows, ids=np.arange(9), context_length=2)
    spoil_public(tokenizer.encode, text="a")
    spoil_public(tokenizer.special_in, text="a")
    spoil_public(tokenizer.encode_with_offsets, text="a")
    spoil_public(tokenizer.decode, ids=np.arange(3))
    spoil_public(tokenizer.token_bytes, id=1)
    spoil_public(tokenizer.token_text, id=1)


def training(_):
    x, b, q, ids = floats(2, 3), floats(3, 3), floats(2, 3, 4), np.arange(2)
    spoil_public(ops.matmul_backward, grad=x, a=x, b=b)
    spoil_public(ops.linear_cross_entropy_backward, grad=floats(2), x=x, b=b, targets=ids)
    spoil_public(ops.layer_norm_backward, grad=x, x=x, scale=floats(3))
    spoil_public(ops.gelu_backward, grad=x, x=x)
    spoil_public(ops.attention_backward, grad=q, q=q, k=q, v=q, mask=np.ones((3, 3), bool))
    spoil_public(ops.embedding_backward, grad=x, ids=ids, vocab_size=2)
    spoil_public(ops.dropout, x=x, rate=0.5)
    spoil_public(ops.sum_of_squares, x=x)
    spoil_public(ops.adamw, weights=x, grad=x, first=x, second=x, step=1)
    spoil_public(AdamW)
    spoil_public(LoRA)
    config, rows = Config(8, 4, 4, 1, 1), np.arange(6).reshape(2, 3)
    spoil_public(Trainer, source=config, threads=1)
    trainer = Trainer(config, lora=LoRA(2), dropout=0.1)
    spoil_public(trainer.gradients, inputs=rows, targets=rows)
    spoil_public(trainer.logprobs, inputs=rows, targets=rows)
    spoil_public(trainer.set_weights, weights=trainer.weights())
    spoil_public(trainer.evaluate, inputs=rows, targets=rows)
    batch = {
        "ids": ids.astype(np.int32),
        "targets": ids.astype(np.int32),
        "lengths": np.ones(2, int),
    }
    spoil(trainer._state.engine.gradients, batch, Exception)


def engine_kernels(_):
    """The other kernels take users' own arguments, and so are spoilt by their public names."""
    for dtype in ("float32", "int16", "bfloat16", "int8"):
        good = {"b": floats(3, 4), "dtype": dtype, "device": "cpu", "threads": 2}
        spoil(_engine.Packed, good, Exception)


def engine_model(folder):
    config, weights = gptkern.load_weights(folder)
    vocab, width, layers = config.vocab_size, config.emb_dim, config.n_layers
    ids, lengths = np.arange(4, dtype=np.int32), np.array([1, 3])
    shape = {name: getattr(config, name) for name in ("vocab_size", "context_length", "emb_dim")}
    shape |= {"n_heads": 3, "hidden_dim": 4 * width, "eps": 1e-5, "activation": "gelu"}
    shape |= {"attention_scales": [1.0] * layers, "device": "cpu", "threads": 2}
    options = {"max_new_tokens": 2, "use_cache": True, "end_ids": [1], "n_choices": vocab}
    options |= {"temperature": 1.0, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "per_prompt": 2}
    options |= {"logit_bias": [(1, 2.0)], "repetition_penalty": 1.2, "no_repeat_ngram_size": 2}
    options |= {"min_new_tokens": 1, "logprobs": True}
    prompt = {"ids": ids, "keep": 3, "seeds": np.zeros(1, np.uint64)}

    def raw(function, /, **good):
        spoil(function, good, Exception)

    def run_new_model(**arguments):
        generate(_engine.Model(**arguments), **prompt, **options)

    def run_other_weights(head, norm, block):
        changes = {"lm_head.weight": head, "ln_f.weight": norm, "h.0.attn.c_attn.weight": block}
        run_new_model(fetch=(weights | changes).get, dtype=dtype, **shape)

    def generate(engine, ids, keep, seeds, **options):
        generation = engine.generate(
            (engine.session(ids, keep),), seeds, _engine.Options(**options)
        )
        generation.finish()
        return generation

    raw(run_new_model, fetch=weights.get, dtype="int8", **shape)
    for dtype in ("float32", "int16", "bfloat16", "int8"):
        tensors = {"head": floats(vocab, width), "block": floats(width, 3 * width)}
        raw(run_other_weights, norm=floats(width), **tensors)
        engine = _engine.Model(weights.get, dtype=dtype, **shape)
        raw(engine.logits, ids=ids, lengths=lengths, out=floats(4, vocab), last_only=False)
        raw(engine.score, ids=ids, windows=np.array([[0, 3, 2]] * 2), marked=np.ones(vocab, bool))
        raw(generate, engine=engine, **prompt, **options)
        sessions, checked = (
            (engine.session(ids, 3), engine.session(ids, 3)),
            _engine.Options(**options),
        )
        raw(engine.feed, sessions=sessions, ids=ids, lengths=lengths, out=floats(2, vocab))
        raw(engine.beam_search, prompts=sessions, options=checked, num_beams=2, length_penalty=1.0)
        raw(engine.run, ids=ids, lengths=lengths, n_layers=layers)
        raw(engine.matrix, name="wpe.weight", out=floats(*weights["wpe.weight"].shape))
        raw(engine.with_weights, fetch={"wpe.weight": weights["wpe.weight"]}.get)
        raw(engine.with_hooks, function=print, watched=np.ones((layers, 13), bool))
        raw(engine.project, hidden=floats(1, 2, width), out=floats(1, 2, vocab))
    engine, watched = (
        _engine.Model(weights.get, dtype="float32", **shape),
        np.ones((layers, 13), bool),
    )
    raw(
        engine.gradients,
        ids=ids,
        d_logits=floats(2, vocab),
        function=lambda *_: None,
        watched=watched,
    )
    raw(generate(engine, **prompt, **options).stop, row=0)


def engine_objects(folder):
    """Methods on the wrong object or on one that was never made, and copies of objects."""
    model, packed = GPT2.from_pretrained(folder), ops.pack(floats(3, 4))
    kinds = (_engine.Model, _engine.Generation, _engine.Session, _engine.Packed, _engine.Trainer)
    for kind in kinds:
        selves = {"None": lambda: None, "object": object, "unmade": partial(kind.__new__, kind)}
        selves["proxy"] = partial(
            weakref.proxy, {_engine.Model: model._network.engine}.get(kind, packed._matrix)
        )
        for (label, make), (name, member) in itertools.product(selves.items(), vars(kind).items()):
            if not name.startswith("_"):
                method = getattr(member, "fget", member)
                for rest in ([], [0]):
                    call = partial(lambda m, make, rest: m(make(), *rest), method, make, rest)
                    attempt(f"{kind.__name__}.{name}({label}, *{rest})", call, Exception)
    for thing in (model, model._network.engine, model.tokenizer, model.stream("a"), packed):
        for duplicate in (
            copy.copy,
            copy.deepcopy,
            pickle.dumps,
            partial(pickle.dumps, protocol=0),
        ):
            attempt(f"{duplicate} {type(thing)}", partial(duplicate, thing), Exception)


GROUPS = [
    *(kernels, empty_arrays, model_methods, loading_and_text, training),
    *(engine_kernels, engine_model, engine_objects),
]

if __name__ == "__main__":
    warnings.simplefilter("ignore")  # NumPy's, about casts that overflow
    globals()[sys.argv[1]](sys.argv[2])
