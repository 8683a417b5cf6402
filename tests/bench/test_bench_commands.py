"""The commands run to the end on a tiny model. Nothing here judges a speed."""

import platform
import shlex
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import gptkern
from bench import results, targets
from bench.__main__ import SUBCOMMANDS, main
from bench.commands import new_process
from bench.probe import Probe
from bench.training import contestants
from bench.wide.command import agree
from bench.wide.features import AREAS
from gptkern import _engine

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the compilers here need sh")
linux_only = pytest.mark.skipif(platform.system() != "Linux", reason="reads /proc")

# The real probe takes a second, and a run calls it a dozen times. This compiles one that is quick.
COMPILER = """#!/bin/sh
for program; do :; done
cat > "$program" <<END
#!/bin/sh
echo '{"bandwidth": 5e10, "float32": 1e6, "bfloat16": 4e11}'
END
chmod +x "$program"
"""


@pytest.fixture
def run_bench(tiny_config, write_checkpoint, tmp_path, monkeypatch):
    """Returns the stored section, with each figure's value in place of its cell."""
    folder = write_checkpoint(replace(tiny_config, context_length=1024))
    compiler, stored = tmp_path / "compiler", tmp_path / "results.json"
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", shlex.quote(str(compiler)))
    monkeypatch.setattr("bench.probe.find_spec", "numpy".__eq__)  # saves an import of PyTorch

    def run(line, *more):
        name, *flags = shlex.split(line.replace("TINY", f"--model {shlex.quote(str(folder))}"))
        done = CliRunner().invoke(
            main, [name, *flags, *map(str, more), f"--results={stored}"], catch_exceptions=False
        )
        assert done.exit_code == 0, done.output
        assert str(tmp_path) not in stored.read_text()
        section = results.read(stored)["sections"][name]
        assert section["tables"] and section["finished"]
        for title, rows in section["tables"].items():
            assert f"### {title}\n\n| " in done.output
            for row in rows:
                row |= {key: cell["value"] for key, cell in row.items() if isinstance(cell, dict)}
        return section

    return run


def test_every_subcommand_is_listed_and_documented():
    listed = CliRunner().invoke(main, ["--help"], catch_exceptions=False).output
    manual = (results.FOLDER.parent / "README.md").read_text(encoding="utf-8")
    assert all(f"  {name} " in listed and f"| `{name}" in manual for name in SUBCOMMANDS)


def test_the_probe_finds_a_peak_for_each_type_that_the_processor_multiplies(tmp_path, monkeypatch):
    monkeypatch.setattr("bench.probe.find_spec", lambda library: library == "numpy")
    with closing(Probe(tmp_path)) as probe:
        limits = probe.limits(1)
    assert 1e7 < limits.bandwidth < 1e12 and all(1e7 < p < 1e13 for p in limits.peaks.values())
    isas = gptkern.info()["available_isas"]
    needs = {"avx2": "int16", "avx512_vnni": "int8", "avx512_bf16": "bfloat16"}
    assert {"float32", *(needs[isa] for isa in isas if isa in needs)} <= set(limits.peaks)


def test_every_x86_set_has_targets_for_int16():
    x86 = {isa for isa in gptkern.info()["available_isas"] if isa.startswith("avx")}
    assert x86 <= set(targets.INT16_LEADS)


ONCE = "TINY --dtypes bfloat16 --rounds 1"


@linux_only
@pytest.mark.parametrize(
    "line",
    [
        *(f"{name} {ONCE}" for name in ("drift", "position", "prompts", "drafting")),
        f"scaling {ONCE} --jobs prompt",
        f"contention {ONCE}",
        f"startup {ONCE} --peers none",
        "memory TINY --dtypes int8",
    ],
    ids=lambda line: line.split()[0],
)
def test_a_subcommand_prints_and_stores_its_tables(run_bench, line):
    assert run_bench(line)["isa"] == gptkern.info()["isa"]


def test_many_cores_are_simulated_or_the_missing_recorder_is_named(run_bench, tmp_path):
    if hasattr(_engine, "record_rounds"):
        (row,) = run_bench(f"cores {ONCE} --jobs score")["tables"]["Many cores, simulated"]
        assert row["Gain on 16"] > 0
    else:
        done = CliRunner().invoke(main, ["cores", f"--results={tmp_path / 'results.json'}"])
        assert done.exit_code == 1 and "GPTKERN_RECORD_ROUNDS=ON" in done.output


@pytest.mark.parametrize("changed", [False, True])
def test_another_gptkern_than_the_checkouts_is_named(run_bench, tmp_path, monkeypatch, changed):
    (source := tmp_path / "python/gptkern").mkdir(parents=True)
    (source / "__init__.py").write_bytes(Path(gptkern.__file__).read_bytes() + b"\n" * changed)
    monkeypatch.setattr("bench.options.CHECKOUT", tmp_path)
    assert len(run_bench("roof --rounds 1")["notes"]) == changed


def test_a_job_is_held_against_its_roof(run_bench):
    (row,) = run_bench(f"jobs {ONCE} --jobs decode --peers none")["tables"]["Whole jobs"]
    assert row["Share of roof"] == pytest.approx(row["Tokens/s"] / row["Roof"], rel=1e-4)


@linux_only
def test_two_builds_are_compared_in_speed_memory_and_first_token(run_bench, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("ballast = b'1' * 100_000_000")
    heavier = shlex.join(["env", f"PYTHONPATH={tmp_path}", sys.executable])
    line = "builds TINY --dtypes float32 --rounds 1 --jobs score,train-characters,first-token"
    tables = run_bench(line, sys.executable, heavier)["tables"]
    for (row,) in (tables["Inference"], tables["Training"]):
        assert row["Speed"] == pytest.approx(row["Tokens/s"] / row["The baseline's"], rel=1e-4)
        assert row["The baseline's MB"] - row["Peak MB"] == pytest.approx(100, abs=15)
    (row,) = tables["The first token of a new process"]
    assert row["Later by"] == pytest.approx(row["Seconds"] - row["The baseline's"], abs=1e-4)


@linux_only
def test_a_training_job_is_reported_beside_pytorch(run_bench, monkeypatch, need):
    need("peft")
    monkeypatch.setattr(contestants, "TURN_SECONDS", 0)
    monkeypatch.setattr("bench.training.command.available_megabytes", lambda: 0)
    line = "training --jobs characters --dtypes int8 --pytorch eager-kept:float32 --rounds 1"
    found = run_bench(line, "--baseline", shlex.quote(sys.executable))
    (peer, baseline, ours), turns = found["tables"]["characters"], found["samples"]["characters"]
    for rival, name in [("eager-kept", "PyTorch's float32"), ("baseline", "the baseline")]:
        lead = turns[f"{rival}:float32"][0] / turns["gptkern:int8"][0]
        assert ours[f"Over {name}"] == pytest.approx(lead, rel=1e-4)
    assert 16 * 0.8 < ours["Peak MB"] < peer["Peak MB"]  # 0.8 million weights
    assert ours["First loss"] == pytest.approx(baseline["First loss"], abs=1e-3)
    assert any("int8 anew for each turn" in note for note in found["notes"])
    assert "torch" in found["versions"]


def test_gradients_rank_the_types(run_bench, tmp_path, need):
    need("transformers")
    (text := tmp_path / "story.txt").write_text("The pilot found the bridge, and the boat. " * 30)
    ((row,),) = run_bench("gradients TINY --threads 1", text)["tables"].values()
    assert row["PyTorch's float32"] < 1e-5 < row["int16"] < row["int8"] < 0.1
    assert row["int16"] < row["PyTorch's bfloat16"]


@linux_only
def test_whole_runs_are_set_against_a_baseline_and_float32(run_bench, tmp_path):
    (tmp_path / "the-verdict.txt").write_text("The pilot found the bridge, and the boat. " * 30)
    line, python = "training-runs TINY --steps 2 --baseline", shlex.quote(sys.executable)
    rows = run_bench(line, python, tmp_path, "verdict")["tables"]["verdict"]
    found = {row["Measure"]: row["Result"] for row in rows}
    share = found["The command"] / found["The command (baseline)"]
    assert found["Share of the baseline's time"] == pytest.approx(share, rel=1e-4)
    assert found["Steps"] == 2 and found["Peak MB"] > 10
    line = "training-seeds TINY --steps 2 --seeds 1 --dtype int8"
    exact, other = run_bench(line, tmp_path, "verdict")["tables"]["verdict"]
    assert (exact["Type"], other["Type"]) == ("float32", "int8")
    assert 0 < other["Distance from float32"] < 0.01


@linux_only
@pytest.mark.large
def test_growth_measures_a_command(run_bench):
    (rows,) = run_bench("growth corpus --scale=0.01 --rounds=1")["tables"].values()
    assert [row["Usual input"] for row in rows] == ["5 documents", "2 files", "20 rows"]


def test_a_feature_is_held_against_its_peer_and_the_worst_comes_first(run_bench):
    line = "wide TINY --areas tokenizing,scoring --peers tiktoken --rounds 1 --seed 7 --only"
    found = run_bench(line, "^(en|de)code 12|^score 12|^logits of 4")
    (rows,) = found["tables"].values()
    assert found["settings"]["seed"] == 7 and "Lead" not in rows.pop()  # it has no peer here
    targets = {"tiktoken": 0.95, "the same, parted": 1.1}
    margins = [row["Lead"] / targets[row["Against"]] for row in rows]
    assert len(rows) == 3 and margins == sorted(margins)
    assert not any(row["Other answers from"] for row in rows)


def test_wide_tells_other_ids_from_rounding():
    ids, logits = np.array([50000.0, 7.0]), np.array([50000.5, 7.0])
    assert agree(ids, ids) and not agree(ids + 1, ids) and not agree(ids[:1], ids)
    assert agree(logits + 1, logits) and not agree(logits * 1.01, logits)


@pytest.mark.large
def test_every_feature_runs_without_its_peers(run_bench):
    (rows,) = run_bench("wide TINY --small --peers none --rounds 1 --only", "^(?!medium)")[
        "tables"
    ].values()
    assert {row["Area"] for row in rows} == set(AREAS)
    assert not [row["Row"] for row in rows if row.get("gptkern") == "failed"]


def test_the_race_takes_medians_and_names_a_peer_that_it_cannot_run(run_bench, tmp_path):
    flags = "--peers openvino:int8 --dtypes float32 --jobs decode,undrafted --rounds 4 --minutes 0"
    found = run_bench(f"race TINY {flags}", tmp_path / "no-models")
    assert any(note.startswith("openvino is left out") for note in found["notes"])
    (row,), rounds = found["tables"]["Tokens a second"], found["samples"]["gptkern:float32"]
    assert len(rounds["decode"]) == 3 and row["decode"] == sorted(rounds["decode"])[1]
    assert row["first decode"] not in rounds["decode"] and row["undrafted"] != row["decode"]
    assert row["KL"] < 1e-8


def test_accuracy_ranks_the_types(run_bench, tmp_path):
    text = tmp_path / "story.txt"
    text.write_text("The pilot found the bridge, and then the boat. " * 8)
    tables = run_bench("accuracy TINY --perplexity", text, text)["tables"]
    kl = {row["Type"]: row["Mean KL, nats"] for row in tables["Against the oracle"]}
    assert kl["float32"] < kl["int16"] < kl["bfloat16"] < kl["int8"]
    assert kl["float32"] < 1e-8 < kl["bfloat16"]
    errors = [row["Surprisal's error, bits"] for row in tables["Against the oracle"]]
    assert errors[0] > 0 and errors == sorted(errors)
    exact, *others = tables["Perplexity"]
    distances = [abs(row["Perplexity"] / exact["Perplexity"] - 1) for row in others]
    assert [row["Distance from float32"] for row in others] == pytest.approx(distances, abs=2e-5)


@linux_only
def test_the_memory_watch_sees_a_peak_that_has_passed():
    program = "import time; x = b'1' * 100_000_000; time.sleep(0.3); del x; time.sleep(0.05)"
    assert 100 < new_process.peak_megabytes(program) < 150
