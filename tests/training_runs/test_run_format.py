"""A run that version 1 of the format stopped half-way. `run_v1` is never regenerated."""

import json
import shutil
from collections import ChainMap
from pathlib import Path

import numpy as np
import pytest

from gptkern._training_runs.token_files import TokenFile

STORED = Path(__file__).with_name("run_v1")
COMMANDS = {
    "text": "train a.txt a.bin --model base --context 4 --batch 2 --steps 12 --seed 7",
    "classes": "train a.csv --label kind --model base --lora 1 --batch 3 --steps 8 --dropout 0.1",
    "responses": "train b.csv --prompt {q}: --response a --new --characters --layers 1 --heads 1 "
    "--width 4 --context 16 --batch 3 --steps 8",
}


@pytest.fixture(autouse=True)
def stored(workplace):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", COMMANDS)
def test_it_goes_on_with_the_rows_and_rates_that_it_would_have_had(cli, log_of, name):
    done = cli(f"{COMMANDS[name]} -o {name}")
    logs = (json.loads(path.read_text()) for path in Path().glob("undisturbed*.json"))
    expected = ChainMap(*logs)[name]
    assert "resuming after step 3" in done.err
    for key, values in expected.items():
        assert list(log_of(name, key).values()) == pytest.approx(values, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 2}, "upgrade"), ({"plan": {}}, "run.json is damaged")]
)
def test_a_later_or_damaged_record_is_refused(refused, change, cause):
    path = Path("text/run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert cause in refused(f"{COMMANDS['text']} -o text")


def test_a_token_file_that_is_only_sampled_has_the_digest_that_runs_store():
    np.resize(np.arange(251, dtype="<u2"), 9_000_000).tofile("large.bin")
    assert TokenFile("large.bin", 300).survey().startswith("34a7b3ee8d5d4bac")
