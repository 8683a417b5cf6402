import dataclasses
import os

import numpy as np
import pytest

import gptkern
from gptkern import GPT2, CheckpointError
from gptkern._checkpoints import conversion


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_load_weights_gives_back_what_was_saved(tiny_folder, tiny_config, make_weights):
    config, weights = gptkern.load_weights(tiny_folder)
    assert config == tiny_config
    np.testing.assert_equal(weights, make_weights(tiny_config))
    assert all(w.dtype == np.float32 and w.flags.writeable for w in weights.values())


def test_a_model_keeps_no_reference_to_its_state_dict(tiny_folder, tiny_model):
    config, weights = gptkern.load_weights(tiny_folder)
    model = GPT2.from_state_dict(weights, config=config)
    for tensor in weights.values():
        tensor[...] = 0
    assert np.array_equal(model([1, 2]), tiny_model([1, 2]))


def test_a_converted_folder_is_the_same_model(tiny_folder, tiny_model, tmp_path):
    folder = gptkern.convert(str(tiny_folder), tmp_path / "new" / "folder")
    assert set(contents(folder)) == {*contents(tiny_folder), "tokenizer_config.json"}
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1
    model = GPT2.from_pretrained(folder)
    assert model.config == tiny_model.config
    assert np.array_equal(model.score("The cat").bits, tiny_model.score("The cat").bits)


def test_nothing_is_overwritten_unless_told(tiny_folder, write_checkpoint, tiny_config):
    other = dataclasses.replace(tiny_config, n_layers=1)
    target = write_checkpoint(other)
    (target / "notes.txt").write_text("mine")
    (target / "tokenizer.json").write_text("of the other model")
    before = contents(target)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        gptkern.convert(tiny_folder, target)
    assert contents(target) == before
    gptkern.convert(tiny_folder, target, overwrite=True)
    assert set(contents(target)) == {*contents(tiny_folder), "tokenizer_config.json", "notes.txt"}
    assert GPT2.from_pretrained(target).config == tiny_config


def test_a_folder_can_be_converted_in_place(write_checkpoint, tiny_config, tiny_model):
    folder = write_checkpoint(tiny_config)
    gptkern.convert(folder, folder, overwrite=True)
    assert GPT2.from_pretrained(folder).generate("cat") == tiny_model.generate("cat")


def test_an_interrupted_run_leaves_no_half_written_file(tiny_folder, tmp_path, monkeypatch):
    def interrupted(tensors):
        yield b"half"
        assert [name for name in os.listdir(tmp_path) if not name.startswith(".")] == []
        raise KeyboardInterrupt

    monkeypatch.setattr(conversion, "safetensors_pieces", interrupted)
    with pytest.raises(KeyboardInterrupt):
        gptkern.convert(tiny_folder, tmp_path)
    assert contents(tmp_path) == {}


def test_a_bias_that_transformers_cannot_hold_is_never_dropped(
    write_checkpoint, tiny_config, make_weights, tmp_path
):
    config = dataclasses.replace(tiny_config, n_classes=2, head_bias=True)
    weights = make_weights(config)
    weights["score.weight"][1] = weights["score.weight"][0]
    with pytest.raises(CheckpointError, match="has no bias"):
        gptkern.convert(write_checkpoint(config, weights), tmp_path / "converted")
    assert not (tmp_path / "converted").exists()


def test_a_full_disk_names_the_file_and_keeps_the_earlier_model(tiny_folder, tmp_path):
    resource = pytest.importorskip("resource", reason="only POSIX can cap the size of files")
    before = contents(gptkern.convert(tiny_folder, tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            gptkern.convert(tiny_folder, tmp_path, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(raised.value).startswith(f"cannot write {tmp_path / 'model.safetensors'}: ")
    assert contents(tmp_path) == before
