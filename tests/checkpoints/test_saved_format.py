"""What saved models hold beyond transformers' and PEFT's formats. Never regenerate the samples."""

import json
import shutil
from pathlib import Path

import pytest

from gptkern import GPT2, CheckpointError, convert
from gptkern._checkpoints.loading import open_checkpoint

SAVED = Path(__file__).with_name("saved_v1")
TRAINED = Path(__file__).parents[1] / "training/state_v1"


@pytest.mark.filterwarnings("error")
def test_a_classifier_keeps_its_padding_and_the_ids_that_were_chosen():
    model = GPT2.from_pretrained(SAVED)
    assert (model.config.bos_id, model.config.eos_id, model.tokenizer.eot_id) == (2, 2, 6)
    assert model.classify("abc", pad_to=5)[0] == pytest.approx([0.810019, 0.189981], rel=1e-4)
    with pytest.raises(ValueError, match="padded to one length"):
        model.classify("abc")


def test_an_adapter_keeps_its_labels(run_cli):
    words = ["--model", TRAINED / "model", "--adapter", TRAINED / "adapter"]
    _, label, probability = run_cli("classify", "-", *words, stdin="fab").out.split()[1].split(",")
    assert (label, float(probability)) == ("no", pytest.approx(0.591307, rel=1e-4))


def test_a_merged_adapter_has_the_digest_that_jobs_and_runs_store():
    merged = open_checkpoint(TRAINED / "model", adapter=TRAINED / "adapter")
    assert merged.digest("").startswith("739bd26f8c8b0578")


@pytest.mark.parametrize(
    ("name", "expected"),
    [("whole", [0.504086, 0.509168, 0.508142]), ("adapter", [0.530472, 0.529281, 0.536851])],
)
def test_a_classifier_without_a_rule_answers_as_its_command_did(run_cli, tmp_path, name, expected):
    """Its tokenizer adds a start and an end token, which its training left out."""
    project = shutil.copytree(Path(__file__).with_name("classifier_v1"), tmp_path / "project")
    settings = project / "adapter/adapter_config.json"
    settings.write_text(settings.read_text().replace("/project", project.as_posix()))
    texts = ["ab", "  cab ", "abcde" * 3]
    (table := tmp_path / "texts.json").write_text(json.dumps([{"line": text} for text in texts]))
    for folder in (project / name, convert(project / name, tmp_path / "copy")):
        rows = json.loads(run_cli("classify", table, "--model", folder, "--json").out)
        assert [row["probability"] for row in rows] == pytest.approx(expected, abs=1e-5)
        found = GPT2.from_pretrained(folder).classify(texts).max(axis=1)
        assert found == pytest.approx(expected, abs=1e-5)


def test_a_classifier_keeps_its_rule_and_a_later_version_is_refused(tmp_path):
    folder = shutil.copytree(SAVED.with_name("saved_v2"), tmp_path / "model")
    found = GPT2.from_pretrained(folder).classify(" abcdeab ")[0]
    assert found == pytest.approx([0.418541, 0.581459], rel=1e-4)
    settings = folder / "config.json"
    settings.write_text(settings.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(CheckpointError, match="needs a newer gptkern"):
        GPT2.from_pretrained(folder)
