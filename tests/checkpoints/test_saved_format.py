"""What saved models hold beyond transformers' and PEFT's formats. Never regenerate the samples."""

from pathlib import Path

import pytest

from gptkern import GPT2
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
