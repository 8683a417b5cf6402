"""A corpus job goes on only if its texts would get the ids that they got before."""

import json
import shutil
from pathlib import Path

import pytest
from tokenizer_kinds import edit

from gptkern import load_tokenizer
from gptkern._tools.corpus import manifest

STORED = Path(__file__).parents[1] / "scoring/corpus_v1"
COMMAND = ["corpus", "a.jsonl", "b.jsonl.gz", "-o", "scores", "--model=model", "--part-bytes=80"]
PART = Path("scores/part-00000-000001.jsonl")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "job"))


def drop_the_first_merge(save):
    lines = Path("model/merges.txt").read_bytes().split(b"\n")
    Path("model/merges.txt").write_bytes(b"\n".join([lines[0], *lines[2:]]))


def ask_for_a_prefix_space(save):
    save()
    edit(Path("model/tokenizer_config.json"), add_prefix_space=True)


def name_another_start_token(save):
    edit(Path("model/special_tokens_map.json"), bos_token="!")


@pytest.fixture
def save(their_tokenizer):
    return lambda: their_tokenizer("model").save_pretrained("model")


# The first release's digest is blind to each change, so it would have stored this same manifest.
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (ask_for_a_prefix_space, "add_prefix_space"),
        (name_another_start_token, "it started them with id"),
    ],
)
def test_an_old_job_with_other_ids_is_filtered_but_not_resumed(run_cli, save, change, reason):
    change(save)
    assert (
        run_cli("filter", "scores", "--min=600", "--max=1000", "-o-").err == "kept 3 of 7 lines\n"
    )
    PART.unlink()
    done = run_cli(*COMMAND)
    assert done.code and "gave the texts other ids" in done.err and reason in done.err
    assert not PART.exists()


def test_an_old_job_with_merges_that_tiktoken_misread_is_not_resumed(run_cli, tiny_folder):
    shutil.rmtree("scores")
    shutil.copytree(tiny_folder, "model", dirs_exist_ok=True)
    drop_the_first_merge(None)
    run_cli(*COMMAND)
    stored = json.loads(Path("scores/manifest.json").read_text())
    del stored["model"]["splitting"]
    edit(Path("scores/manifest.json"), **stored)
    PART.unlink()
    assert "did not follow this tokenizer's merges" in run_cli(*COMMAND).err


def test_an_old_job_goes_on_with_its_tokenizer_in_another_form(run_cli, save):
    save()
    PART.unlink()
    assert "1 of them new" in run_cli(*COMMAND).err
    assert (
        Path("scores/manifest.json").read_bytes() == (STORED / "scores/manifest.json").read_bytes()
    )


@pytest.mark.parametrize("change", [drop_the_first_merge, ask_for_a_prefix_space])
def test_a_new_job_notices_another_way_to_split(run_cli, save, change):
    shutil.rmtree("scores")
    run_cli(*COMMAND)
    PART.unlink()
    if change is ask_for_a_prefix_space:
        save()
        assert "1 of them new" in run_cli(*COMMAND).err
    change(save)
    assert "splits text otherwise" in run_cli(*COMMAND).err


def test_stored_fingerprints_stay_valid(run_cli):
    """Users' manifests hold these. Never update them."""
    shutil.rmtree("scores")
    run_cli(*COMMAND)
    assert manifest.load(Path("scores")).model.splitting.startswith("ede341490239de68")
    Path("vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\na\n##b\n")
    assert load_tokenizer("vocab.txt")._backend.fingerprint().startswith("6086559f3d0d8bc6")
    stored = json.loads(Path("scores/manifest.json").read_text())["model"]
    assert list(stored) == ["source", "revision", "sha256", "dtype", "device", "splitting"]
