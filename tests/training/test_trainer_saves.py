"""A save is whole or absent, and a resumed run has the bits of an undisturbed one."""

import dataclasses
import errno
import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from trainer_tools import KINDS, batch, bits, contents, train

from gptkern import GPT2, AdamW, CheckpointError, Config, LoRA, Trainer
from gptkern._checkpoints.hub import HubRepository

OPTIONS = {"optimizer": AdamW(0.01, (0.8, 0.9), 1e-6, 0.1, True, 0.5), "dropout": 0.1, "seed": 7}
IDS = [3, 1, 4, 1, 5]


@pytest.mark.parametrize(
    ("new", "precision"), [(False, "float32"), (True, "bfloat16"), (True, "int16"), (False, "int8")]
)
@pytest.mark.parametrize("kind", KINDS)
def test_a_resumed_run_has_the_same_bits(tiny_folder, tiny_config, tmp_path, kind, new, precision):
    options = OPTIONS | KINDS[kind] | {"dtype": precision}
    trainer = train(Trainer(tiny_config if new else tiny_folder, **options, threads=1), 2)
    trainer.save(tmp_path / "first")
    folder = (tmp_path / "first").rename(tmp_path / "moved")
    train(Trainer.resume(folder, threads=2), 3).save(folder, overwrite=True)
    resumed = Trainer.resume(folder, threads=5)
    assert resumed.labels == trainer.labels
    assert_allclose(GPT2.from_pretrained(folder)(IDS), resumed.model()(IDS), atol=1e-5)
    assert bits(train(resumed, 5)) == bits(train(trainer, 5))
    if not new:
        assert resumed.tokenizer.encode("The cat") == trainer.tokenizer.encode("The cat")
    assert len(list(folder.glob("training_state/step-*"))) == 1


def before_each_change(monkeypatch, call):
    """Calls it before every operation by which a save flushes, renames or removes a file."""
    for owner, name in [(os, "fsync"), (Path, "replace"), (os, "unlink"), (os, "rmdir")]:
        original = getattr(owner, name)

        def watched(*arguments, original=original, **options):
            call(original.__name__)
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, watched)


@pytest.mark.parametrize("kind", ["full", "frozen", "adapters"])
def test_a_kill_at_any_moment_of_a_save_leaves_a_whole_one(
    tiny_folder, tmp_path, monkeypatch, kind
):
    """A copy of the folder at some moment is what a kill at that moment would leave."""
    trainer, folder = Trainer(tiny_folder, **OPTIONS, **KINDS[kind]), tmp_path / "run"
    train(trainer, 1).save(folder)
    logits, copies = [trainer.model()(IDS), train(trainer, 2).model()(IDS)], []
    with monkeypatch.context() as patch:
        before_each_change(
            patch, lambda _: copies.append(shutil.copytree(folder, tmp_path / str(len(copies))))
        )
        trainer.save(folder, overwrite=True)
    expected, found = bits(train(trainer, 3)), []
    for copy in copies:
        model = GPT2.from_pretrained(copy)(IDS)
        assert any(np.allclose(model, whole, atol=1e-5) for whole in logits)
        resumed = Trainer.resume(copy)
        found.append(resumed.steps)
        assert bits(train(resumed, 3)) == expected
    assert found == sorted(found) and set(found) == {1, 2}
    messiest = max(copies, key=lambda copy: len(contents(copy)))
    trainer.save(messiest, overwrite=True)
    assert len(contents(messiest)) == len(contents(folder))


@pytest.mark.parametrize("accident", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_ctrl_c_or_a_full_disk_leaves_the_last_save(tiny_folder, tmp_path, monkeypatch, accident):
    trainer = train(Trainer(tiny_folder, **OPTIONS), 1)
    before = contents(trainer.save(tmp_path))
    train(trainer, 2)
    for moment in itertools.count():
        flushes = itertools.count()

        def fail(operation, moment=moment, flushes=flushes):
            if operation == "fsync" and next(flushes) == moment:
                raise accident

        with monkeypatch.context() as patch:
            before_each_change(patch, fail)
            try:
                trainer.save(tmp_path, overwrite=True)
                break
            except type(accident) as error:
                assert isinstance(error, KeyboardInterrupt) or str(tmp_path) in str(error)
        assert contents(tmp_path) == before
    assert moment > 5
    assert bits(Trainer.resume(tmp_path)) == bits(trainer)


def test_a_folder_that_holds_a_model_is_not_overwritten(tiny_folder, tmp_path):
    trainer = Trainer(tiny_folder, lora=LoRA())
    for folder in (tiny_folder, trainer.save(tmp_path)):
        before = contents(folder)
        for other in (trainer, Trainer(tiny_folder)):
            with pytest.raises(FileExistsError, match="overwrite=True"):
                other.save(folder)
        assert contents(folder) == before


def test_of_two_trainers_on_one_folder_only_one_saves(tiny_config, tmp_path):
    trainers = [Trainer(tiny_config, seed=seed) for seed in range(2)]
    with ThreadPoolExecutor(2) as pool:
        errors = [job.exception() for job in [pool.submit(t.save, tmp_path) for t in trainers]]
    assert {type(error) for error in errors} == {type(None), FileExistsError}
    assert bits(Trainer.resume(tmp_path)) == bits(trainers[errors.index(None)])


def test_a_model_replaces_an_adapter_and_an_adapter_its_own_base(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    (folder / "notes.txt").write_text("mine")
    for lora in (LoRA(), None):
        trainer = train(Trainer(folder, **OPTIONS, lora=lora), 2)
        trainer.save(folder, overwrite=True)
        assert_allclose(GPT2.from_pretrained(folder)(IDS), trainer.model()(IDS), atol=1e-5)
        assert bits(Trainer.resume(folder)) == bits(trainer)
    assert (folder / "notes.txt").read_text() == "mine"


def test_an_adapters_base_may_move_but_not_change(tiny_folder, tmp_path):
    base = shutil.copytree(tiny_folder, tmp_path / "base")
    trainer = train(Trainer(base, lora=LoRA()), 1)
    folder = trainer.save(tmp_path / "run")
    assert not (folder / "model.safetensors").exists()
    moved = base.rename(tmp_path / "moved")
    with pytest.raises(CheckpointError, match="pass base="):
        Trainer.resume(folder)
    assert bits(Trainer.resume(folder, base=moved)) == bits(trainer)
    train(Trainer(moved), 1).save(base)
    with pytest.raises(CheckpointError, match="not the frozen weights"):
        Trainer.resume(folder)


@pytest.mark.parametrize("trouble", ["has gone", "needs n_heads"])
def test_a_base_that_its_name_would_not_open_is_saved_too(tiny_folder, tmp_path, trouble):
    base = shutil.copytree(tiny_folder, tmp_path / "base")
    if trouble == "has gone":
        trainer = Trainer(base, **OPTIONS, lora=LoRA())
        shutil.rmtree(base)
    else:
        settings = json.loads((base / "config.json").read_text())
        n_heads = settings.pop("n_head")
        (base / "config.json").write_text(json.dumps(settings))
        trainer = Trainer(base, **OPTIONS, lora=LoRA(), n_heads=n_heads)
    folder = train(trainer, 2).save(tmp_path / "run")
    assert_allclose(GPT2.from_pretrained(folder)(IDS), trainer.model()(IDS), atol=1e-5)
    assert bits(Trainer.resume(folder)) == bits(trainer)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "model.safetensors.index.json"])
def test_an_adapter_is_not_saved_beside_another_models_weights(tiny_folder, tmp_path, name):
    (tmp_path / name).write_text("another model's")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        Trainer(tiny_folder).save(tmp_path)
    with pytest.raises(FileExistsError, match=f"{name}, to which the adapter would be applied"):
        Trainer(tiny_folder, lora=LoRA()).save(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_frozen_weights_are_written_once_unless_their_file_is_unfit(tiny_config, tmp_path):
    """In a new model all norms have the same values, and so the same digest."""
    config = dataclasses.replace(tiny_config, n_layers=1)
    names = Trainer(config).trainable
    for norm in ("h.0.ln_1.bias", "h.0.ln_2.bias"):
        trainer = Trainer(config, trainable=[name for name in names if name != norm])
        assert bits(Trainer.resume(trainer.save(tmp_path, overwrite=True))) == bits(trainer)
    [frozen] = tmp_path.glob("training_state/frozen-*")
    frozen.write_bytes(frozen.read_bytes()[:-9])
    assert bits(Trainer.resume(trainer.save(tmp_path, overwrite=True))) == bits(trainer)
    inode = frozen.stat().st_ino
    trainer.save(tmp_path, overwrite=True)
    assert frozen.stat().st_ino == inode


def test_a_tokenizer_that_cannot_be_downloaded_does_not_cost_the_save(tmp_path, monkeypatch):
    def find(self, *names, download=True):
        if download:
            raise CheckpointError("there is no network")

    monkeypatch.setattr(HubRepository, "find", find)
    trainer = train(Trainer(Config(50257, 16, 4, 1, 1)), 1)
    with pytest.warns(UserWarning, match="this save has no tokenizer.*no network"):
        trainer.save(tmp_path)
    assert bits(Trainer.resume(tmp_path)) == bits(trainer)
    assert_allclose(GPT2.from_pretrained(tmp_path)(IDS), trainer.model()(IDS), atol=1e-5)


def test_weights_that_overflowed_do_not_replace_the_last_save(tiny_folder, tmp_path):
    trainer = Trainer(tiny_folder)
    before = contents(trainer.save(tmp_path))
    trainer.step(*batch(trainer), lr=3e38)
    with pytest.raises(FloatingPointError, match="nothing was saved"):
        trainer.save(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_damaged_state_is_refused(tiny_folder, tmp_path):
    with pytest.raises(CheckpointError, match="no run to resume"):
        Trainer.resume(tiny_folder)
    Trainer(tiny_folder, **KINDS["frozen"]).save(tmp_path)
    path = tmp_path / "training_state.json"
    manifest = json.loads(path.read_text())

    def refused(file, content, message):
        whole = file.read_bytes()
        file.write_bytes(content)
        with pytest.raises(CheckpointError, match=message):
            Trainer.resume(tmp_path)
        file.write_bytes(whole)

    for file in [path, *tmp_path.glob("training_state/**/*.safetensors")]:
        refused(file, file.read_bytes()[:-9], file.name)
    for key in manifest.keys() - {"extra"}:
        without = {name: value for name, value in manifest.items() if name != key}
        for damaged in (without, without | {key: "../.."}):
            refused(path, json.dumps(damaged).encode(), path.name)
    refused(path, json.dumps(manifest | {"version": 3}).encode(), "needs a newer gptkern")
    assert Trainer.resume(tmp_path).steps == 0


def test_a_resumed_trainer_has_the_extra_that_was_saved(tiny_folder, tmp_path):
    trainer = Trainer(tiny_folder)
    trainer.save(tmp_path, extra={"row": 7})
    with pytest.raises(TypeError, match="JSON"):
        trainer.save(tmp_path, overwrite=True, extra={7})
    assert (trainer.extra, Trainer.resume(tmp_path).extra) == (None, {"row": 7})
