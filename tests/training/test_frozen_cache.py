"""The output of frozen blocks is reused for rows that come again, and no bit shows it."""

import numpy as np
import pytest
from trainer_tools import bits

from gptkern import AdamW, Config, LoRA, Trainer
from gptkern._inference.hooks import KINDS as KINDS_OF_SITE
from gptkern._training import memory

CONFIG = Config(50, 80, 72, 3, 3, qkv_bias=True)
LAST = ["h.2.*", "ln_f.*"]
CLASSIFIER = {"n_classes": 3, "trainable": [*LAST, "score.*"]}
KINDS = {
    "last block": {"trainable": LAST},
    "last adapters": {"lora": LoRA(2), "trainable": ["h.[12].*lora*"]},
    "classifier": CLASSIFIER,
    "head alone": {"n_classes": 3, "trainable": ["score.*"]},
    "dropout": {**CLASSIFIER, "dropout": 0.1},
}
ROWS = [np.random.default_rng(n).integers(50, size=n) for n in (7, 1, 70, 12, 45, 3, 80)]
ROWS.append(ROWS[2][:30])
# They mix known rows with new ones, hold one twice, and end with more than one batch's worth.
STEPS = [[0, 1], [2, 0, 3, 3], [7, 1, 4, 2], [4, 0], [5, 2, 6, 7, 3], [*range(8)] * 5]


def with_budget(monkeypatch, size, **options):
    with monkeypatch.context() as patch:
        patch.setattr(memory, "_FROZEN_CACHE_BYTES", size)
        return Trainer(CONFIG, **options)


def examples(trainer, numbers):
    """A row's targets differ from step to step, and so do the first and the last that count."""
    rows, random = [ROWS[number] for number in numbers], np.random.default_rng(trainer.steps)
    if trainer.config.n_classes:
        return rows, random.integers(3, size=len(rows))
    targets = [random.integers(50, size=len(row)) for row in rows]
    for row in targets:
        if len(row) > 5:
            row[: random.integers(3)] = row[len(row) - random.integers(2) :] = -100
    return rows, targets


def results(trainer, steps):
    return [
        (trainer.step(*examples(trainer, numbers)), trainer.evaluate(*examples(trainer, [6, 0])))
        for numbers in steps
    ]


def reused(trainer):
    return trainer._state.engine.reused_rows


@pytest.mark.parametrize("dtype", ["float32", "int16", "bfloat16", "int8"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_bit_depends_on_the_cache_the_threads_or_a_resume(monkeypatch, tmp_path, kind, dtype):
    options = {**KINDS[kind], "dtype": dtype, "optimizer": AdamW(lr=0.01)}
    without = with_budget(monkeypatch, 0, **options, threads=1)
    expected = results(without, STEPS)
    assert reused(without) == 0
    for size, threads in (10**9, 2), (60_000, 5):
        trainer = with_budget(monkeypatch, size, **options, threads=threads)
        assert results(trainer, STEPS[:3]) == expected[:3]
        trainer.save(tmp_path, overwrite=True, model=False)
        for each in trainer, Trainer.resume(tmp_path):
            assert results(each, STEPS[3:]) == expected[3:]
            assert bits(each) == bits(without)
            assert reused(each) > 0


def test_known_rows_do_not_pass_through_the_frozen_blocks():
    trainer = Trainer(CONFIG, **CLASSIFIER)
    before = trainer.loss([ROWS[0]], [1])
    trainer.gradients([ROWS[3], ROWS[0]], [0, 1])
    assert reused(trainer) == len(ROWS[0])

    frozen = trainer._state.weights["h.1.mlp.c_proj.bias"]
    with pytest.raises(ValueError, match="read-only"):
        trainer._state.set_weights({"h.1.mlp.c_proj.bias": frozen + 1})
    frozen.flags.writeable = True
    frozen[...] = np.nan
    assert trainer.loss([ROWS[0]], [1]) == before
    assert np.isnan(trainer.loss([ROWS[4]], [1]))


@pytest.mark.parametrize("name", ["wte.weight", "wpe.weight", "h.0.ln_1.bias"])
def test_nothing_is_kept_above_a_weight_that_trains(name):
    trainer = Trainer(CONFIG, n_classes=3, trainable=[name, "score.*"])
    results(trainer, STEPS[:3])
    assert reused(trainer) == memory.frozen_cache_bytes(CONFIG, trainer.trainable) == 0


def test_a_window_of_text_is_kept_only_once_it_has_come_twice():
    trainer, counts = Trainer(CONFIG, trainable=LAST), []
    for _ in range(4):
        trainer.loss([ROWS[0]], [ROWS[0]])
        counts.append(reused(trainer))
    assert counts == [0, 0, 7, 14]


def test_a_full_cache_keeps_what_it_has_and_its_size_is_counted(monkeypatch):
    size, rows = 100_000, np.random.default_rng(0).integers(50, size=(100, 10))
    trainer, without = (with_budget(monkeypatch, n, **CLASSIFIER) for n in (size, 0))
    assert trainer.num_bytes == without.num_bytes + size
    counts = []
    for _ in range(3):
        trainer.loss(rows, [0] * len(rows))
        counts.append(reused(trainer))
    assert counts == [0, counts[1], 2 * counts[1]]
    assert size / 3 < counts[1] * CONFIG.emb_dim * 4 <= size
    assert memory.frozen_cache_bytes(Config(), ["h.11.ln_1.bias"]) == 256_000_000


def test_hooks_see_the_frozen_blocks_and_leave_no_trace():
    engine = Trainer(CONFIG, **CLASSIFIER)._state.engine
    batch = np.array([4, 5], np.int32), np.array([-100, 1], np.int32), np.array([2])
    watched = np.zeros((CONFIG.n_layers, len(KINDS_OF_SITE)), bool)
    watched[0, 0] = True
    hooks = (lambda _site, _layer, rows, *_: rows[:, ::-1].copy(), lambda *_: None, watched)
    hooked, plain = engine.gradients(*batch, hooks), engine.gradients(*batch)
    assert hooked != plain
    assert (engine.gradients(*batch, hooks), engine.gradients(*batch)) == (hooked, plain)
    assert engine.reused_rows == 2
