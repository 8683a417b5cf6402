"""state_vN has runs as version N of the format stored them. Never edit or regenerate them."""

from pathlib import Path

import pytest

from gptkern import GPT2, AdamW, LoRA, Trainer

STORED = Path(__file__).parent / "state_v1"
INPUTS = [[1, 2, 3, 4], [5, 0]]


def losses(trainer, targets):
    """They follow from the weights, both moments, the step, the seed and the settings."""
    return [trainer.step(INPUTS, targets).loss for _ in range(3)]


def test_a_version_1_run_goes_on():
    trainer = Trainer.resume(STORED / "model")
    assert (trainer.steps, trainer.tokenizer.encode("fab")) == (2, [5, 0, 1])
    assert trainer.optimizer == AdamW(0.05, (0.8, 0.9), 1e-6, 0.1, True, 0.5)
    assert GPT2.from_pretrained(STORED / "model")([1]) == pytest.approx(trainer.model()([1]))
    expected = [1.796505, 1.664656, 1.549476]
    assert losses(trainer, [[2, 3, 4, 5], [0, 1]]) == pytest.approx(expected, rel=1e-4)


def test_a_version_1_run_of_adapters_goes_on():
    trainer = Trainer.resume(STORED / "adapter", base=STORED / "model")
    assert (trainer.lora, trainer.labels) == (LoRA(2, 3, ["mlp.c_fc"]), ["no", "yes"])
    assert losses(trainer, [1, 0]) == pytest.approx([0.57851, 0.413488, 0.316929], rel=1e-4)


def test_a_version_2_run_finds_its_base_and_reads_texts_by_its_rule():
    folder = STORED.with_name("state_v2") / "adapter"
    trainer = Trainer.resume(folder)
    for model in (trainer.model(), GPT2.from_pretrained(folder)):
        assert model.classify(" abcdeab ")[0] == pytest.approx([0.418541, 0.581459], rel=1e-4)
    assert losses(trainer, [1, 0]) == pytest.approx([0.657239, 0.629391, 0.617678], rel=1e-4)
