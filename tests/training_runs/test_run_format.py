"""Runs that each version of the format stopped half-way. The samples are never regenerated.

Those in `corrected_v1` have data that version 1 read wrongly, or began in another place.
"""

import json
import shutil
import sys
from collections import ChainMap
from pathlib import Path

import numpy as np
import pytest

from gptkern import GPT2, Trainer
from gptkern._tools.train.token_files import TokenFile

COMMANDS = {
    "text": "train a.txt a.bin --model base --context 4 --batch 2 --steps 12 --seed 7",
    "classes": "train a.csv --label kind --model base --lora 1 --batch 3 --steps 8 --dropout 0.1",
    "responses": "train b.csv --prompt {q}: --response a --new --characters --layers 1 --heads 1 "
    "--width 4 --context 16 --batch 3 --steps 8",
    "documents": "train c.jsonl --model base --context 4 --batch 2 --steps 8 --seed 7",
    "repeats": "train c.csv --label kind --model base --lora 1 --batch 3 --steps 8",
    "vocabulary": "train d.txt --new --vocab-size 262 --layers 1 --heads 1 --width 4 --context 4 "
    "--batch 2 --steps 8 --lr 0.01",
}
SHORT = "train --steps 8 --batch 2 --json"
NEW = "--new --characters --layers 1 --heads 1 --width 4 --context 4"
CORRECTED = {
    "spaces": f"{SHORT} spaces.jsonl --model base --context 4 --dtype bfloat16",
    "files": f"{SHORT} x.txt y.txt {NEW}",
    "characters": f"{SHORT} spaces.jsonl {NEW}",
    "copies": f"{SHORT} copies.csv --label kind --model base --last-blocks 1",
}
ADAPTER = f"{SHORT} plain.jsonl --model base --context 4 --lora 1 --lr 3"


@pytest.fixture(autouse=True)
def stored(workplace, monkeypatch):
    monkeypatch.setattr("gptkern._engine.integer_training_width", lambda: 1)  # for new runs only
    for name in ("run_v1", "corrected_v1", "run_v2"):
        shutil.copytree(Path(__file__).with_name(name), ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", COMMANDS)
def test_it_goes_on_with_the_rows_and_rates_that_it_would_have_had(cli, log_of, name):
    done = cli(f"{COMMANDS[name]} -o {name}")
    logs = (json.loads(path.read_text()) for path in Path().glob("undisturbed*.json"))
    expected = ChainMap(*logs)[name]
    assert "resuming after step 3" in done.err and "other rows" not in done.err
    for key, values in expected.items():
        assert list(log_of(name, key).values()) == pytest.approx(values, rel=1e-4)
    assert json.loads(Path(name, "run.json").read_text())["version"] == 2
    assert not log_of(name, "sample")


@pytest.mark.parametrize("name", ["text", "documents"])
def test_a_run_that_was_given_float32_stored_no_type_and_goes_on(cli, refused, name):
    assert "--dtype was not given" in refused(f"{COMMANDS[name]} -o {name} --dtype int8")
    assert "resuming after step 3" in cli(f"{COMMANDS[name]} -o {name} --dtype float32").err


@pytest.mark.parametrize("name", ["text", "documents", "spaces"])
def test_a_run_that_was_killed_before_its_first_save_keeps_its_type(cli, name):
    Path(name, "training_state.json").unlink()
    shown = cli(f"{(COMMANDS | CORRECTED)[name]} -o {name}").err.splitlines()
    assert ["type", "bfloat16" if name == "spaces" else "float32"] in map(str.split, shown)


def test_a_run_keeps_the_vocabulary_that_it_learnt(cli, refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)  # a later one may learn other merges
    command, merges = f"{COMMANDS['vocabulary']} -o vocabulary", Path("vocabulary/merges.txt")
    learnt = merges.read_bytes()
    assert "--vocab-size was 262 and is now 263" in refused(command.replace("262", "263"))
    assert "resuming after step 3" in cli(command).err
    assert merges.read_bytes() == learnt


@pytest.mark.parametrize("name", CORRECTED)
def test_corrected_data_is_a_note_and_the_best_weights_are_chosen_afresh(
    cli, log_of, monkeypatch, name
):
    path, step, met = Path(name, "run.json"), Trainer.step, []
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"best": record["best"] | {"loss": 0.0}}))  # unbeatable
    saved, before = Trainer.resume(name), log_of(name, "train_loss")

    def stopping_once(self, *batch, **options):
        met.append((self.steps, self.dtype, self.weights()))
        if len(met) == 1:
            raise ValueError("stopped")
        return step(self, *batch, **options)

    monkeypatch.setattr(Trainer, "step", stopping_once)
    assert "chooses its best weights afresh" in cli(f"{CORRECTED[name]} -o {name}", code=1).err
    done = cli(f"{CORRECTED[name]} -o {name}")
    assert "afresh" not in done.err
    assert met[1][:2] == (3, "bfloat16" if name == "spaces" else "float32")
    assert all(np.array_equal(met[1][2][key], old) for key, old in saved.weights().items())
    result, losses = json.loads(done.out), log_of(name, "valid_loss")
    assert result["valid_loss"] == min(losses[4], losses[6], losses[8])
    assert "start_loss" not in result and before.items() < log_of(name, "train_loss").items()
    assert GPT2.from_pretrained(name).config.vocab_size == saved.config.vocab_size
    assert Trainer(name).labels == saved.labels


def test_a_run_goes_on_with_the_white_space_that_it_had_dropped(cli, fed):
    cli(f"{CORRECTED['spaces']} -o spaces")
    assert "\n" in GPT2.from_pretrained("base").tokenizer.decode([i for row, _ in fed for i in row])
    assert r"no token for '\n'" in cli(f"{CORRECTED['characters']} -o characters").err


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("numbers", "numbers.csv --label kind", "were '0', '1', '0.0' and are now '0', '1'"),
        ("wide", "wide.bin --context 4", "save it as uint16"),
    ],
)
def test_other_classes_or_bad_input_is_refused_but_the_model_opens(refused, name, data, cause):
    assert cause in refused(f"{SHORT} {data} --model base --last-blocks 1 -o {name}")
    assert np.isfinite(GPT2.from_pretrained(name)([0, 1])).all()


def test_an_adapter_that_named_its_base_by_a_path_that_is_gone_opens_at_the_end(cli):
    undisturbed = json.loads(Path("finished/run.json").read_text())["result"]
    result = json.loads(cli(f"{ADAPTER} -o adapter").out)
    assert result["best_step"] == 6  # which was saved before the move
    assert result["train_loss"] == pytest.approx(undisturbed["train_loss"], rel=1e-4)
    assert GPT2.from_pretrained("adapter").config == GPT2.from_pretrained("adapter/last").config
    assert not [path for path in Path("adapter").rglob("*.json") if "project" in path.read_text()]


def test_a_finished_run_is_reported_with_its_first_loss_and_left_alone(cli, log_of):
    before = Path("finished/run.json").read_bytes()
    done = cli(f"{ADAPTER} -o finished")
    assert json.loads(done.out)["start_loss"] == log_of("finished", "valid_loss")[0]
    assert "is worse on this data" in done.err
    assert Path("finished/run.json").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 3}, "upgrade"), ({"plan": {}}, "run.json is damaged")]
)
def test_a_later_or_damaged_record_is_refused(refused, change, cause):
    path = Path("text/run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert cause in refused(f"{COMMANDS['text']} -o text")


def test_a_token_file_that_is_only_sampled_has_the_digest_that_runs_store():
    np.resize(np.arange(251, dtype="<u2"), 9_000_000).tofile("large.bin")
    assert TokenFile("large.bin", 300).digest.startswith("34a7b3ee8d5d4bac")
