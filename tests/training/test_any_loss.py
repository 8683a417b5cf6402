"""Weighted losses, functions as losses, and steps in two halves."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from trainer_tools import KINDS, batch, bits, train

from gptkern import GPT2, AdamW, Config, LoRA, Trainer, reference

FAST = AdamW(0.01, weight_decay=0.1, clip=1.0)
DTYPES = ["float32", "int16", "bfloat16", "int8"]
# Of the whole gradient, over its length: the limits of the plain loss's tests.
DISTANCE = {"float32": 1e-4, "int16": 0.003, "bfloat16": 0.044, "int8": 0.044}
SEVERAL_BATCHES = (32, 31, 5) * 20


def distance(gradients, exact):
    ours, exact = (
        np.concatenate([each[name].ravel() for name in gradients]) for each in (gradients, exact)
    )
    return np.linalg.norm(ours - exact) / np.linalg.norm(exact)


def oracle_of(trainer):
    scale = trainer.lora and trainer.lora.scale
    return reference.GPT2(trainer.config, trainer.weights(), lora_scale=scale)


def weighted_cross_entropy(targets, weights):
    def loss(outputs, row):
        chances = reference.softmax(outputs)
        right = np.arange(outputs.shape[-1]) == np.asarray(targets[row])[..., None]
        return -weights[row] * np.log(chances[right]).sum(), weights[row] * (chances - right)

    return loss


def squares(outputs, row):
    """Unlike cross-entropy, it depends on a shift of all outputs."""
    error = outputs.astype(np.float64) - row
    return np.square(error).sum() / 2, error


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["full", "adapters", "classes", "adapters and classes"])
def test_signed_weights_and_a_function_give_the_oracles_gradients(tiny_folder, kind, dtype):
    trainer = train(Trainer(tiny_folder, optimizer=FAST, dtype=dtype, **KINDS[kind]), 1)
    (inputs, targets), weights = batch(trainer), [0.5, -2.0, 0.25]
    oracle = oracle_of(trainer)
    alone = [oracle.gradients([x], [y]) for x, y in zip(inputs, targets, strict=True)]
    shares = [weight * np.size(y) for weight, y in zip(weights, targets, strict=True)]
    exact = {
        name: sum(share * one[1][name] for share, one in zip(shares, alone, strict=True))
        for name in trainer.trainable
    }
    for how in (
        {"targets": targets, "loss_weights": weights},
        {"loss": weighted_cross_entropy(targets, weights)},
    ):
        loss, gradients = trainer.gradients(inputs, **how)
        assert loss == pytest.approx(np.dot(shares, [one[0] for one in alone]), rel=0.02, abs=0.02)
        assert trainer.loss(inputs, **how) == loss
        assert distance(gradients, exact) <= DISTANCE[dtype]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n_classes", [None, 1, 3])
def test_a_function_sees_what_all_outputs_have_in_common(n_classes, dtype):
    """The head has two slabs, and a mean that is most of it. The oracle's slope is the check."""
    config = Config(
        1600, 8, 16, 2, 1, n_classes=n_classes, tie_weights=False, head_bias=bool(n_classes)
    )
    trainer, random = Trainer(config, dtype=dtype), np.random.default_rng(0)
    head = "score.weight" if n_classes else "lm_head.weight"
    trainer.set_weights({head: trainer.weights()[head] + random.standard_normal(16)})
    inputs, start = [[1, 2, 3], [1599]], trainer.weights()
    loss, gradients = trainer.gradients(inputs, loss=squares)

    def exact_loss(weights):
        logits = map(reference.GPT2(config, weights), inputs)
        return sum(squares(x[-1] if n_classes else x, row)[0] for row, x in enumerate(logits))

    assert loss == pytest.approx(exact_loss(start), rel=DISTANCE[dtype])
    for name in (head, "ln_f.bias", "wpe.weight", *["score.bias"] * config.head_bias):
        length = np.linalg.norm(gradient := gradients[name].astype(np.float64))
        up, down = (
            exact_loss({**start, name: start[name] + nudge * gradient / length})
            for nudge in (1e-5, -1e-5)
        )
        assert (up - down) / 2e-5 == pytest.approx(length, rel=DISTANCE[dtype]), name


def test_each_target_may_have_its_own_weight(tiny_folder):
    trainer = Trainer(tiny_folder)
    inputs, targets = [[1, 2, 3, 4], [], [5, 6], [7]], [[-100, 3, -100, 5], [], [6, 7], [-100]]
    weights = [[np.nan, 2, np.inf, 0], [], -1, 5]
    loss, gradients = trainer.gradients(inputs, targets, loss_weights=weights)
    first, second = trainer.gradients([[1, 2]], [[-100, 3]]), trainer.gradients([[5, 6]], [[6, 7]])
    assert loss == pytest.approx(2 * first[0] - 2 * second[0], abs=1e-5)
    assert distance(gradients, {n: 2 * first[1][n] - 2 * second[1][n] for n in gradients}) < 1e-5


@pytest.mark.parametrize("dtype", DTYPES)
def test_weights_of_zero_give_gradients_of_zero(tiny_folder, dtype):
    trainer = Trainer(tiny_folder, dtype=dtype)
    step = trainer.step(*batch(trainer), loss_weights=[0, 0, 0])
    assert (step.loss, step.grad_norm) == (0, 0)


def test_a_function_gets_each_row_once_and_may_keep_it_and_reuse_its_gradient(tiny_folder):
    trainer, seen, shared = Trainer(tiny_folder), [], np.empty((32, 300), np.float32)
    inputs, _ = batch(trainer, 0, SEVERAL_BATCHES)

    def keeping(outputs, row):
        seen.append((row, outputs))
        loss, shared[: len(outputs)] = squares(outputs, row)
        return loss, shared[: len(outputs)]

    loss, gradients = trainer.gradients(inputs, loss=keeping)
    assert [row for row, _ in seen] == list(range(len(inputs)))
    model = trainer.model()
    for row, outputs in seen:
        assert_allclose(outputs, model(inputs[row]), atol=1e-4)
    alone = [
        trainer.gradients([ids], loss=lambda outputs, _, row=row: squares(outputs, row))
        for row, ids in enumerate(inputs)
    ]
    assert loss == pytest.approx(sum(one[0] for one in alone))
    assert distance(gradients, {n: sum(one[1][n] for one in alone) for n in gradients}) < 1e-5
    assert trainer.loss(inputs, loss=lambda outputs, row: (1, None)) == len(inputs)
    assert trainer.step(inputs, loss=squares).n_targets == sum(SEVERAL_BATCHES)


def test_logprobs_are_the_oracles_without_dropout(tiny_folder):
    trainer = Trainer(tiny_folder, dropout=0.5)
    inputs, targets = batch(trainer, 0, (4, 0, 2, *SEVERAL_BATCHES))
    targets[0], targets[2] = np.array([-100, 5, -100, 7]), np.array([-100, -100])
    oracle = oracle_of(trainer)
    for ids, wanted, ours in zip(inputs, targets, trainer.logprobs(inputs, targets), strict=True):
        assert ours.shape == wanted.shape and not ours[wanted == -100].any()
        for at in np.flatnonzero(wanted != -100)[[0, -1]] if ours.any() else ():
            exact = np.log(reference.softmax(oracle(ids))[at, wanted[at]])
            assert ours[at] == pytest.approx(exact, abs=1e-4)
    assert trainer.logprobs([], []) == []
    assert trainer.logprobs([[1]], [[-100]]) == [0]


def test_a_classifier_has_one_logprob_for_each_row(tiny_folder):
    trainer = Trainer(tiny_folder, n_classes=3)
    exact = np.log(reference.softmax(oracle_of(trainer)([1, 2])[-1]))
    assert_allclose(trainer.logprobs([[1, 2], [3]], [2, -100]), [exact[2], 0], atol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_step_goes_on_from_logprobs_and_update_from_gradients_with_the_same_bits(
    tiny_folder, kind, dtype
):
    whole, halves, resumed = (
        Trainer(tiny_folder, optimizer=FAST, dtype=dtype, **KINDS[kind]) for _ in range(3)
    )
    for lengths, lr in (SEVERAL_BATCHES, None), ((7, 1, 12), 0.03):
        rows = batch(whole, lengths=lengths)
        step = whole.step(*rows, lr=lr)
        assert halves.update(halves.gradients(*rows)[1], lr=lr) == step.grad_norm
        resumed.logprobs(*rows)
        before = resumed._state.engine.reused_rows
        assert resumed.step(*rows, lr=lr) == step
        assert resumed._state.engine.reused_rows - before >= min(sum(lengths), 1000)
        assert bits(whole) == bits(halves) == bits(resumed)


@pytest.mark.parametrize("dropout", [0, 0.1])
@pytest.mark.parametrize(
    "between",
    [
        lambda trainer, rows: None,
        lambda trainer, rows: trainer.step(*rows),
        lambda trainer, rows: trainer.loss(*rows),
        lambda trainer, rows: trainer.gradients(*rows),
        lambda trainer, rows: trainer.evaluate(*batch(trainer, 1)),
        lambda trainer, rows: trainer.logprobs(*batch(trainer, 1)),
        lambda trainer, rows: trainer.update(trainer.weights()),
        lambda trainer, rows: trainer.set_weights(
            {"h.0.ln_1.bias": np.ones(trainer.config.emb_dim)}
        ),
    ],
)
@pytest.mark.parametrize("kind", ["full", "classes"])
def test_nothing_stale_is_left_of_logprobs(tiny_folder, kind, between, dropout):
    asked, plain = (Trainer(tiny_folder, dropout=dropout, **KINDS[kind]) for _ in range(2))
    rows = batch(plain, 0)
    asked.logprobs(*rows)
    for trainer in asked, plain:
        between(trainer, rows)
        trainer.step(*rows)
    assert bits(asked) == bits(plain)


@pytest.mark.parametrize("dtype", DTYPES)
def test_threads_change_no_bit(dtype):
    def run(threads):
        config = Config(1700, 96, 96, 3, 1, tie_weights=True)
        trainer = Trainer(config, optimizer=FAST, dropout=0.1, dtype=dtype, threads=threads)
        inputs, targets = batch(trainer, 0, (96, 70, 33))
        weights = [row.mean() + 7.4 for row in trainer.logprobs(inputs, targets)]
        trainer.step(inputs, targets, loss_weights=weights)
        trainer.update(trainer.gradients(inputs, loss=squares)[1])
        return bits(trainer)

    assert run(1) == run(2) == run(5)


def test_a_head_of_one_output_learns_numbers_and_is_saved(tiny_folder, tmp_path):
    trainer, inputs = Trainer(tiny_folder, n_classes=1, optimizer=AdamW(0.003)), [[1, 2], [3], [4]]
    for _ in range(100):
        trainer.step(inputs, loss=squares)
    model = GPT2.from_pretrained(trainer.save(tmp_path))
    assert_allclose([model(ids)[-1, 0] for ids in inputs], [0, 1, 2], atol=0.1)
    assert bits(Trainer.resume(tmp_path)) == bits(trainer)


def test_set_weights_reaches_frozen_blocks_and_saves(tiny_folder, tmp_path):
    trainer = Trainer(tiny_folder, lora=LoRA(2), trainable=["h.1.*lora*"])
    rows, name = ([[1, 2, 3]], [[-100, 3, 4]]), "h.0.mlp.c_proj.weight"
    trainer.step(*rows)
    trainer.set_weights(trainer.weights())
    assert not (trainer.save(tmp_path / "same") / "model.safetensors").exists()
    before, new = trainer.loss(*rows), trainer.weights()[name][::-1]
    trainer.set_weights({name: new})
    assert_array_equal(trainer.weights()[name], new)
    assert before != pytest.approx(trainer.loss(*rows))
    assert trainer.loss(*rows) == pytest.approx(oracle_of(trainer).gradients(*rows)[0], abs=1e-4)
    folder = trainer.save(tmp_path / "same", overwrite=True)
    assert bits(Trainer.resume(folder)) == bits(trainer)
    assert_allclose(GPT2.from_pretrained(folder)([1, 2]), trainer.model()([1, 2]), atol=1e-5)


@pytest.mark.parametrize("tied", [False, True])
def test_a_trainer_starts_from_a_model(tiny_config, write_checkpoint, tmp_path, tied):
    folder = write_checkpoint(dataclasses.replace(tiny_config, tie_weights=tied))
    model = GPT2.from_pretrained(folder, threads=3)
    logits, trainer = model([1, 2]), train(Trainer(model, optimizer=FAST), 2)
    assert bits(trainer) == bits(train(Trainer(folder, optimizer=FAST), 2))
    assert trainer.threads == 3 and trainer.tokenizer.encode("a") == model.tokenizer.encode("a")
    assert_array_equal(model([1, 2]), logits)
    tuner = train(Trainer(trainer.model(), lora=LoRA(2), optimizer=FAST), 1)
    saved = GPT2.from_pretrained(tuner.save(tmp_path / "adapter"))
    assert_allclose(saved([1, 2]), tuner.model()([1, 2]), atol=1e-5)


def test_what_a_model_cannot_bring_is_named(tiny_folder, tiny_model):
    with pytest.raises(ValueError, match="rounded to int8"):
        Trainer(GPT2.from_pretrained(tiny_folder, dtype="int8"))
    with pytest.raises(ValueError, match="revision is for a checkpoint"):
        Trainer(tiny_model, revision="main")
    with pytest.warns(UserWarning, match="without this model's hooks"):
        Trainer(tiny_model.with_hooks({"final_norm": lambda x, positions: None}))


def raising(error):
    def call(*_):
        raise error

    return call


def setting(name, value):
    return lambda trainer: trainer.set_weights(
        {"ln_f.bias": trainer.weights()["ln_f.weight"], name: value}
    )


def updating(change):
    def call(trainer):
        gradients = trainer.gradients(*batch(trainer))[1]
        change(gradients)
        trainer.update(gradients)

    return call


def stepping(**options):
    return lambda trainer: trainer.step([[1, 2], [3]], **options)


def weighting(weights):
    return stepping(targets=[[2, 3], [4]], loss_weights=weights)


def in_last_row(function):
    """By then, an earlier batch has gone all the way back."""

    def call(trainer):
        def loss(outputs, row):
            return function(outputs, trainer) if row == 59 else squares(outputs, row)

        trainer.step(batch(trainer, 0, SEVERAL_BATCHES)[0], loss=loss)

    return call


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (stepping(), TypeError, "give targets"),
        (stepping(loss=1), TypeError, "loss must be a function"),
        (stepping(targets=[[2, 3], [4]], loss=squares), TypeError, "leave out targets"),
        (lambda trainer: trainer.step([[1], []], loss=squares), ValueError, r"\[1\] is empty"),
        (lambda trainer: trainer.step([], loss=squares), ValueError, "no rows"),
        (weighting([1]), ValueError, "2 rows, but loss_weights has 1"),
        (weighting(1), TypeError, "loss_weights must be a list"),
        (weighting([[1], 1]), ValueError, r"\[0\] has shape \(1,\).* its 2 targets"),
        (weighting([1, np.nan]), ValueError, r"\[1\] is not all finite"),
        (weighting([1, 1e39]), ValueError, r"\[1\] is not all finite"),
        (weighting([1, "a"]), TypeError, r"\[1\] must be an array of real"),
        (in_last_row(raising(KeyError("mine"))), KeyError, "mine"),
        (in_last_row(raising(KeyboardInterrupt("mine"))), KeyboardInterrupt, "mine"),
        (in_last_row(lambda x, _: 1.0), TypeError, r"return \(loss, gradient\)"),
        (in_last_row(lambda x, _: (1.0, None)), TypeError, "gradient of row 59"),
        (in_last_row(lambda x, _: (x, x)), ValueError, "loss of row 59 .* one number"),
        (in_last_row(lambda x, _: (1, x.T)), ValueError, r"row 59 has shape.* \(5, 300\)"),
        (in_last_row(lambda x, _: (np.nan, x)), FloatingPointError, "loss of row 59"),
        (in_last_row(lambda x, _: (1, x * np.nan)), FloatingPointError, "gradient of row 59"),
        (in_last_row(lambda x, own: train(own, 9)), RuntimeError, "its own trainer"),
        (in_last_row(lambda x, own: own.model()), RuntimeError, "its own trainer"),
        (in_last_row(lambda x, own: own.set_weights({})), RuntimeError, "its own trainer"),
        (lambda trainer: trainer.update((1.0, {})), TypeError, "must be {name: array}"),
        (updating(lambda g: g.pop("ln_f.bias")), ValueError, "lacks 'ln_f.bias'"),
        (updating(lambda g: g.update(nose=1)), ValueError, "'nose', which is no weight"),
        (lambda trainer: trainer.update(trainer.weights()), ValueError, "'wte.weight'.* frozen"),
        (updating(lambda g: g.update({"ln_f.bias": [1]})), ValueError, r"has shape \(1,\)"),
        (updating(lambda g: g["ln_f.bias"].fill(np.nan)), FloatingPointError, "ln_f.bias"),
        (updating(lambda g: g["ln_f.bias"].fill(3e38)), FloatingPointError, "norm overflows"),
        (setting("nose", 1), ValueError, "'nose', which is no weight"),
        (setting("wpe.weight", 1), ValueError, r"has shape \(\)"),
        (setting("ln_f.weight", [np.inf] * 48), ValueError, "not all finite"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(tiny_folder, call, kind, message):
    trainer, undisturbed = (train(Trainer(tiny_folder, **KINDS["frozen"]), 1) for _ in range(2))
    with pytest.raises(kind, match=message):
        call(trainer)
    assert bits(trainer) == bits(undisturbed)
    assert bits(train(trainer, 2)) == bits(train(undisturbed, 2))
