import dataclasses
import json
import os
import pickle
import re
import shutil
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import gptkern
from gptkern import GPT2, CheckpointError, Config
from gptkern._base.options import checked
from gptkern._checkpoints.loading import open_state_dict
from gptkern._checkpoints.options import Architecture

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 548105171\n"


@pytest.fixture
def folder(write_checkpoint, tiny_config):
    return write_checkpoint(tiny_config)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def refusal(source, **options):
    with pytest.raises(CheckpointError) as caught:
        GPT2.from_pretrained(source, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:100], "truncated"),
        (lambda data: b"", "empty"),
        (lambda data: LFS_POINTER, "Git LFS pointer"),
        (lambda data: b"<!DOCTYPE html>", "not in safetensors, PyTorch or llm.c format"),
        (lambda data: b"PK\x03\x04" + bytes(100), "truncated"),
    ],
)
def test_a_damaged_file_is_named(folder, damage, cause):
    path = folder / "model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    assert str(path) in refusal(folder) and cause in refusal(folder)


@pytest.mark.parametrize(
    ("name", "replace", "cause"),
    [
        ("h.1.mlp.c_proj.weight", None, "is missing"),
        ("h.0.attn.c_attn.bias", None, "is missing"),
        ("ln_f.bias", None, "is missing"),
        ("wte.weight", None, "is missing"),
        ("lm_head.weight", None, "is missing"),
        ("h.1.mlp.c_fc.weight", np.transpose, "shape (192, 48), but should have (48, 192)"),
        ("h.0.attn.c_attn.weight", np.transpose, "shape (144, 48), but should have (48, 144)"),
        ("wpe.weight", lambda old: old[:7], "shape (7, 48), but should have (32, 48)"),
        ("wpe.weight", np.ravel, "shape (1536,)"),
        ("h.1.ln_1.weight", lambda old: np.append(old[1:], np.nan), "NaN"),
        ("wte.weight", lambda old: old.astype(float) * 1e300, "infinite"),
        ("wte.weight", lambda old: old.astype(np.int8), "must be floating-point"),
        ("h.0.attn.c_attn.lora_A.weight", lambda _: np.ones((2, 48)), "merge LoRA"),
        ("h.0.crossattention.q_attn.weight", lambda _: np.ones((48, 48)), "unknown tensor"),
        ("score.bias", lambda _: np.ones(2), "unknown tensor"),
    ],
)
def test_a_wrong_tensor_is_named(write_checkpoint, tiny_config, make_weights, name, replace, cause):
    weights = make_weights(tiny_config)
    old = weights.pop(name, None)
    if replace:
        weights[name] = replace(old)
    message = refusal(write_checkpoint(tiny_config, weights))
    assert f"'{name}'" in message and cause in message


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "llama"}, "'llama'"),
        ({"n_layer": 10**9}, "1000000000 layers"),
        ({"n_positions": 10**9}, "'wpe.weight'"),
        ({"n_head": 5}, "n_heads must divide"),
        ({"n_embd": "48"}, "emb_dim must be an integer"),
        ({"activation_function": "relu"}, "'relu'"),
        ({"add_cross_attention": True}, "add_cross_attention"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"eos_token_id": [1, "2"]}, "eos_token_id"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(folder, changes, cause):
    edit_config(folder, **changes)
    assert cause in refusal(folder)


@pytest.mark.parametrize("content", ["{", "[]", "[" * 10**6], ids=["cut", "list", "nested"])
def test_a_config_that_is_no_json_object_is_named(folder, content):
    (folder / "config.json").write_text(content)
    assert "config.json: " in refusal(folder)


def test_a_head_count_that_contradicts_the_file_is_refused(folder):
    assert "it has 3 heads, but n_heads=4" in refusal(folder, n_heads=4)


def test_a_stored_head_that_differs_is_untied_whatever_the_config_says(folder, tiny_model):
    edit_config(folder, tie_word_embeddings=True)
    assert np.array_equal(GPT2.from_pretrained(folder)([1, 2]), tiny_model([1, 2]))


def test_masks_are_no_weights(write_checkpoint, tiny_config, make_weights, tiny_model):
    masks = {"h.0.attn.bias": np.tri(32, dtype=bool), "h.0.attn.masked_bias": np.array(-np.inf)}
    model = GPT2.from_pretrained(write_checkpoint(tiny_config, make_weights(tiny_config) | masks))
    assert np.array_equal(model([1, 2]), tiny_model([1, 2]))


@pytest.mark.parametrize(("n_layers", "n_heads"), [(12, 12), (11, None)])
def test_a_standard_head_count_needs_both_width_and_depth(n_layers, n_heads):
    config = Config(8, 8, 768, 1, n_layers, hidden_dim=1)
    shapes = gptkern._checkpoints.shapes.tensor_shapes(config)
    state = {name: np.broadcast_to(np.float32(1), shape) for name, shape in shapes}
    if n_heads:
        assert (
            open_state_dict(state, None, checked(Architecture, {}), None).config.n_heads == n_heads
        )
    else:
        with pytest.raises(CheckpointError, match="n_heads="):
            GPT2.from_state_dict(state)


@pytest.mark.parametrize("shard", ["absent.safetensors", "../outside.safetensors"])
def test_a_shard_must_be_in_the_folder(folder, shard):
    (folder / "model.safetensors").replace(folder.parent / "outside.safetensors")
    index = {"weight_map": {"wte.weight": shard}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert f"{shard!r} is missing" in refusal(folder)


def test_a_folder_must_have_one_checkpoint(tmp_path):
    assert "has no model.safetensors" in refusal(tmp_path)
    for name in ("epoch1.pth", "epoch2.pth"):
        (tmp_path / name).touch()
    assert "one file (epoch1.pth, epoch2.pth)" in refusal(tmp_path)


def test_a_file_of_any_name_follows_the_config_and_tokenizer_beside_it(folder):
    edit_config(folder, activation_function="gelu")
    path = (folder / "model.safetensors").rename(folder / "best.safetensors")
    for model in (GPT2.from_pretrained(path), GPT2.from_pretrained(folder)):
        assert (model.config.activation, model.tokenizer.vocab_size) == ("gelu", 300)


def test_a_model_outlives_its_folder(folder, tiny_model):
    model = GPT2.from_pretrained(folder)
    shutil.rmtree(folder)
    assert model.generate("cat") == tiny_model.generate("cat")


def test_a_broken_tokenizer_leaves_ids_usable(write_checkpoint, tiny_config):
    folder = write_checkpoint(dataclasses.replace(tiny_config, bos_id=None, eos_id=None))
    (folder / "vocab.json").write_text("{")
    model = GPT2.from_pretrained(folder)
    assert model.score_ids([[1, 2]])[0].tokens == ["<2>"]
    assert model.generate_ids([[1]], 1, stop_at_eos=False)
    with pytest.raises(CheckpointError, match=r"vocab\.json"):
        model.generate("cat")


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_that_would_run_code_is_refused_and_nothing_runs(need, tmp_path, zipped):
    content = {"model": MakesAFolder(tmp_path / "ran")}
    need("torch").save(content, tmp_path / "ckpt.pt", _use_new_zipfile_serialization=zipped)
    # The newest PyTorch refuses the old format, whatever it holds.
    assert re.search("would run code|risk of running code", refusal(tmp_path / "ckpt.pt"))
    assert not (tmp_path / "ran").exists()


def test_a_meta_pkl_that_would_run_code_is_refused_and_nothing_runs(folder, tmp_path):
    (tmp_path / "meta.pkl").write_bytes(pickle.dumps({"stoi": MakesAFolder(tmp_path / "ran")}))
    assert "would run code" in refusal(folder, tokenizer=tmp_path / "meta.pkl")
    assert not (tmp_path / "ran").exists()


def test_a_tiny_pickle_cannot_claim_a_huge_tensor(need, tmp_path):
    torch = need("torch")
    torch.save({"wte.weight": torch.zeros(1).expand(10**6, 10**6)}, tmp_path / "model.pt")
    assert "claims more values than it stores" in refusal(tmp_path / "model.pt")


def test_without_pytorch_a_pickle_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "model.pth").write_bytes(pickle.dumps({}))
    assert 'pip install "gptkern[torch]"' in refusal(tmp_path / "model.pth")


def test_another_architecture_without_a_config_is_refused_by_a_tensor(tmp_path):
    save_file({"model.embed_tokens.weight": np.ones((4, 4))}, tmp_path / "other.safetensors")
    assert "unknown tensor 'embed_tokens.weight'" in refusal(tmp_path)
