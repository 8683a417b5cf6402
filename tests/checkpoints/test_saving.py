"""`model.save`."""

import dataclasses
import json
import shutil
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gptkern
from gptkern import GPT2, Config
from gptkern._checkpoints import conversion
from gptkern._inference.loaded import parts

IDS = np.arange(12)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"tie_weights": True, "activation": "gelu", "hidden_dim": 37},
        {"bias": False, "qkv_bias": False},
        {"n_classes": 3, "head_bias": True},
    ],
    ids=str,
)
def test_it_writes_what_convert_does_after_the_source_has_gone(
    write_checkpoint, tiny_config, tmp_path, changes, device
):
    source = write_checkpoint(dataclasses.replace(tiny_config, **changes))
    expected = contents(gptkern.convert(source, tmp_path / "converted"))
    model = GPT2.from_pretrained(source, device=device)
    shutil.rmtree(source)
    assert contents(model.save(tmp_path / "saved")) == expected


@pytest.mark.parametrize("seed", range(5))
def test_any_model_comes_back_with_its_bits_though_its_arrays_changed(make_weights, tmp_path, seed):
    random = np.random.default_rng(seed)
    vocab, context, heads, head_dim, hidden = random.integers(1, [200, 20, 4, 20, 90]).tolist()
    config = Config(
        vocab, context, heads * head_dim, heads, 2, 0.1, True, bool(seed % 2), hidden_dim=hidden
    )
    weights = make_weights(config, seed)
    model = GPT2.from_state_dict(weights, config=config)
    for tensor in weights.values():
        tensor[:] = 0
    found_config, found = gptkern.load_weights(model.save(tmp_path))
    assert found_config == config
    np.testing.assert_equal(found, make_weights(config, seed))


def test_it_replaces_a_model_only_when_told_to(write_checkpoint, tiny_config):
    folder = write_checkpoint(tiny_config)
    model = GPT2.from_pretrained(folder)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        model.save(folder)
    again = GPT2.from_pretrained(model.save(folder, overwrite=True))
    assert np.array_equal(again(IDS), model(IDS))
    assert again.generate("cat") == model.generate("cat")


@pytest.mark.parametrize("dtype", ["int16", "bfloat16", "int8"])
def test_rounded_weights_are_not_saved(tiny_folder, tmp_path, dtype):
    with pytest.raises(ValueError, match=f"rounded to {dtype}.*float32"):
        GPT2.from_pretrained(tiny_folder, dtype=dtype).save(tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


def test_no_second_copy_of_the_weights_is_kept_or_made(make_weights, tmp_path):
    config = Config(300, 32, 96, 3, 16)
    tracemalloc.start()
    try:
        model = GPT2.from_state_dict(make_weights(config), config=config)
        tracemalloc.reset_peak()
        model.save(tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < config.num_bytes() / 4


def test_saving_a_hooked_model_notes_that_the_hooks_are_left_out(tiny_model, tmp_path):
    hooked = tiny_model.with_hooks({"final_norm": lambda x, _: 2 * x})
    with pytest.warns(UserWarning, match="without this model's hooks"):
        folder = hooked.save(tmp_path / "saved")
    assert (GPT2.from_pretrained(folder)([1, 2]) == tiny_model([1, 2])).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("start", "end"), [(5, 5), (5, 7), (None, 7), (5, None), (299, 299)])
@pytest.mark.parametrize("named", [{}, {"bos_token": "<|endoftext|>", "eos_token": "The"}])
def test_the_start_and_end_ids_of_a_callers_config_stay(
    write_checkpoint, tiny_config, tmp_path, start, end, named
):
    tokenizer = write_checkpoint(tiny_config)
    (tokenizer / "tokenizer_config.json").write_text(json.dumps(named))
    config = dataclasses.replace(tiny_config, bos_id=start, eos_id=end)
    model = GPT2.random(config, tokenizer=tokenizer)
    saved = model.save(tmp_path / "saved")
    for folder in (saved, gptkern.convert(saved, tmp_path / "converted")):
        again = GPT2.from_pretrained(folder)
        assert np.array_equal(again.score("a cat").logprobs, model.score("a cat").logprobs)
        assert parts(again)[1].eos_id == parts(model)[1].eos_id


@pytest.mark.parametrize("overwrite", [False, True])
def test_two_saves_into_one_folder_do_not_mix(tiny_config, tmp_path, monkeypatch, overwrite):
    models = [GPT2.random(dataclasses.replace(tiny_config, n_layers=n)) for n in (1, 2)]
    alone = [contents(model.save(tmp_path / str(n))) for n, model in enumerate(models)]
    both_writing, moves = threading.Barrier(2, timeout=10), []
    pieces, replace = conversion.safetensors_pieces, Path.replace

    def when_both_write(tensors):
        both_writing.wait()
        return pieces(tensors)

    def slowly(draft, target):
        moves.append(draft.parent)
        time.sleep(0.05)
        return replace(draft, target)

    monkeypatch.setattr(conversion, "safetensors_pieces", when_both_write)
    monkeypatch.setattr(Path, "replace", slowly)
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(model.save, tmp_path / "one", overwrite=overwrite) for model in models]
    refused = [isinstance(run.exception(), FileExistsError) for run in runs]
    assert sum(refused) == (not overwrite)
    assert moves[0] == moves[1]
    assert contents(tmp_path / "one") in [alone[n] for n in (0, 1) if not refused[n]]
