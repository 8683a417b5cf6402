"""An adapter finds the base that it was trained on, and takes no other unless it is told to."""

import shutil

import numpy as np
import pytest
from trainer_tools import train

import gptkern
from gptkern import GPT2, CheckpointError, LoRA, Trainer

IDS = [3, 1, 4]


@pytest.fixture
def project(tiny_folder, tmp_path):
    base = shutil.copytree(tiny_folder, tmp_path / "project/base")
    train(Trainer(base, lora=LoRA(2)), 1).save(base.parent / "runs/adapter")
    return base.parent


def test_a_base_that_was_trained_again_is_refused_unless_it_is_named(project):
    base, adapter = project / "base", project / "runs/adapter"
    before = GPT2.from_pretrained(adapter)(IDS)
    train(Trainer(base), 1).save(base, overwrite=True)
    for open_ in (GPT2.from_pretrained, Trainer, gptkern.load_weights):
        with pytest.raises(CheckpointError, match=r"not those that this adapter.*--adapter"):
            open_(adapter)
    assert not np.array_equal(GPT2.from_pretrained(base, adapter=adapter)(IDS), before)


def test_a_base_that_is_replaced_during_training_is_saved_with_the_adapter(project):
    trainer = train(Trainer(project / "base", lora=LoRA(2)), 1)
    train(Trainer(project / "base"), 1).save(project / "base", overwrite=True)
    saved = GPT2.from_pretrained(trainer.save(project / "late"))
    np.testing.assert_array_equal(saved(IDS), trainer.model()(IDS))


def test_a_project_moves_as_a_whole(project, tmp_path):
    before = GPT2.from_pretrained(project / "runs/adapter")(IDS)
    adapter = project.rename(tmp_path / "moved") / "runs/adapter"
    np.testing.assert_array_equal(GPT2.from_pretrained(adapter)(IDS), before)
    trainer = train(Trainer.resume(adapter), 2)
    trainer.save(adapter, overwrite=True)
    np.testing.assert_array_equal(GPT2.from_pretrained(adapter)(IDS), trainer.model()(IDS))


def test_an_adapter_that_moves_alone_must_be_given_its_base(project, tmp_path):
    before = GPT2.from_pretrained(project / "runs/adapter")(IDS)
    adapter = (project / "runs/adapter").rename(tmp_path / "alone")
    with pytest.raises(CheckpointError, match="moved without its base must be given it"):
        GPT2.from_pretrained(adapter)
    Trainer.resume(adapter, base=project / "base").save(adapter, overwrite=True, model=False)
    np.testing.assert_array_equal(GPT2.from_pretrained(adapter)(IDS), before)


def test_a_stopped_run_ends_in_a_moved_project_and_opens(project, tmp_path, monkeypatch):
    def stop(line):
        if line["step"] == 3:
            raise InterruptedError

    # At this rate the first validation stays the best, so its adapter is not written again.
    options = {"model": "base", "lora": 2, "steps": 4, "lr": 1e-30}
    monkeypatch.chdir(project)
    (project / "story.txt").write_text("The cat sat on the mat. " * 40)
    with pytest.raises(InterruptedError):
        gptkern.train("story.txt", "out", callback=stop, **options)
    monkeypatch.chdir(tmp_path)
    monkeypatch.chdir(moved := project.rename(tmp_path / "moved"))
    assert gptkern.train("story.txt", "out", **options).best_step < 3
    monkeypatch.chdir(tmp_path)
    expected = GPT2.from_pretrained(moved / "base")(IDS)
    np.testing.assert_allclose(GPT2.from_pretrained(moved / "out")(IDS), expected, atol=1e-5)
