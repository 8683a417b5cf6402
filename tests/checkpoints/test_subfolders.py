"""`subfolder` and `filename`, in a folder and on the stand-in for the hub."""

import json
import shutil

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download
from safetensors.numpy import save_file
from test_hub import COMMIT, assert_served_from_the_cache, hub, set_offline  # noqa: F401 - a fixture

import gptkern
from gptkern import GPT2, CheckpointError
from gptkern._checkpoints.checkpoint import Origin


@pytest.fixture(params=["folder", "hub", "mirror"])
def repository(request):
    """The source to give, the folder that holds its files, and the stand-in for the hub."""
    server = request.getfixturevalue("hub")
    server.names_faults = request.param == "hub"
    source = server.folder if request.param == "folder" else "owner/tiny"
    return source, server.folder, server


def move(folder, subfolder, *patterns):
    (folder / subfolder).mkdir(parents=True)
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        path.rename(folder / subfolder / path.name)


@pytest.mark.parametrize("patterns", [["*.*"], ["config.json", "model.*"]], ids=["own", "shared"])
def test_a_subfolder_with_its_own_tokenizer_or_the_roots(repository, tiny_model, patterns):
    source, folder, server = repository
    move(folder, "runs/step-5", *patterns)
    model = GPT2.from_pretrained(source, subfolder="runs/step-5/")
    assert model.generate("cat") == tiny_model.generate("cat")
    local, on_hub = (
        Origin(str(folder / "runs/step-5"), None),
        Origin(f"{source}/runs/step-5", COMMIT),
    )
    assert model.origin == (local if source == folder else on_hub)
    server.requests.clear()
    again = GPT2.from_pretrained(source, subfolder="runs", filename="step-5/model.safetensors")
    assert again.generate("cat") == tiny_model.generate("cat")
    assert_served_from_the_cache(server)
    if patterns == ["*.*"]:
        assert gptkern.load_tokenizer(source, subfolder="runs/step-5").vocab_size == 300


def test_a_file_of_any_name(repository, tiny_model, run_cli):
    source, folder, _ = repository
    (folder / "model.safetensors").rename(folder / "small.safetensors")
    (folder / "large.safetensors").write_text("another model")
    (folder / "config.json").unlink()
    model = GPT2.from_pretrained(source, filename="small.safetensors", n_heads=3)
    assert model.generate("cat") == tiny_model.generate("cat")
    assert (
        run_cli("info", "--model", source, "--filename=small.safetensors", "--n-heads=3").code == 0
    )
    with pytest.raises(CheckpointError, match=r"no file 'medium\.pth'|no such model"):
        GPT2.from_pretrained(source, filename="medium.pth")


def write_adapter(folder, base):
    """It adds 2 to every weight of the head."""
    settings = {"peft_type": "LORA", "r": 1, "lora_alpha": 2, "target_modules": ["lm_head"]}
    settings["base_model_name_or_path"] = str(base)
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    a, b = np.ones((1, 48), np.float32), np.ones((300, 1), np.float32)
    stored = {
        f"base_model.model.lm_head.lora_{x}.weight": m for x, m in zip("AB", (a, b), strict=True)
    }
    save_file(stored, folder / "adapter_model.safetensors")


@pytest.mark.parametrize(
    ("cached", "left_out"),
    [
        (["config.json", "model.safetensors"], "adapter_config.json"),
        (["adapter_config.json", "adapter_model.safetensors"], "model.safetensors"),
    ],
)
def test_the_model_does_not_depend_on_what_another_tool_cached(
    request, write_checkpoint, make_weights, tiny_config, monkeypatch, cached, left_out
):
    folder = request.getfixturevalue("hub").folder
    write_adapter(folder, base=write_checkpoint(tiny_config, make_weights(tiny_config, seed=1)))
    for name in cached:
        hf_hub_download("owner/tiny", name, cache_dir=constants.HF_HUB_CACHE)
    set_offline(monkeypatch, True)
    with pytest.warns(UserWarning) as notes:
        gptkern.load_weights("owner/tiny")
    set_offline(monkeypatch, False)
    assert f"could not be asked whether it has {left_out}" in str(notes[0].message)
    expected = make_weights(tiny_config)["lm_head.weight"] + 2
    np.testing.assert_allclose(gptkern.load_weights("owner/tiny")[1]["lm_head.weight"], expected)


def test_a_repository_that_is_an_adapter(repository, tiny_folder, tiny_model):
    source, folder, server = repository
    shutil.rmtree(folder)
    folder.mkdir()
    write_adapter(folder, base=tiny_folder)
    expected = gptkern.load_weights(tiny_folder)[1]["lm_head.weight"] + 2
    np.testing.assert_allclose(gptkern.load_weights(source)[1]["lm_head.weight"], expected)
    server.requests.clear()
    model = GPT2.from_pretrained(tiny_folder, adapter=source)
    assert model.tokenizer.encode("cat") == tiny_model.tokenizer.encode("cat")
    assert model.origin.adapter_commit == (None if source == folder else COMMIT)
    assert GPT2.from_pretrained(source).origin == model.origin
    assert_served_from_the_cache(server)

    for path in tiny_folder.iterdir():
        shutil.copy(path, folder)
    write_adapter(folder, base="")
    move(folder, "both", "*.*")
    both = gptkern.load_weights(source, subfolder="both")[1]
    np.testing.assert_allclose(both["lm_head.weight"], expected)


def test_a_trainers_output_folder_names_its_checkpoints(tiny_folder, tmp_path):
    for step in (500, 1000):
        shutil.copytree(tiny_folder, tmp_path / f"checkpoint-{step}")
    (tmp_path / "training_args.bin").write_text("no weights")
    for arguments in ({"source": tmp_path}, {"source": tiny_folder, "adapter": tmp_path}):
        with pytest.raises(CheckpointError, match=r"\(checkpoint-500, checkpoint-1000\)"):
            GPT2.from_pretrained(**arguments)


@pytest.mark.parametrize("name", ["subfolder", "filename"])
def test_paths_that_name_nothing_inside_the_source(tiny_folder, name):
    for path in ("../other", "/other"):
        with pytest.raises(ValueError, match=f"{name} must be a path inside the source"):
            GPT2.from_pretrained(tiny_folder, **{name: path})
    with pytest.raises(TypeError, match=name):
        GPT2.from_pretrained(tiny_folder, **{name: 5})
    with pytest.raises(CheckpointError, match="'absent'"):
        GPT2.from_pretrained(tiny_folder, **{name: "absent"})
    with pytest.raises(ValueError, match="is a file"):
        GPT2.from_pretrained(tiny_folder / "model.safetensors", **{name: "a"})
