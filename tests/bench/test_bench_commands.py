"""The commands run to the end on a tiny model. Nothing here judges a speed."""

import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from operator import methodcaller
from pathlib import Path

import numpy as np
import pytest

import gptkern
from bench import kernel_libraries, runtimes
from bench.probe import Probe
from bench.sections import SECTIONS, kernels, new_process
from bench.worker import Worker
from gptkern import reference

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
def run_bench(tiny_config, write_checkpoint, tmp_path):
    folder = write_checkpoint(replace(tiny_config, context_length=1024))
    compiler = tmp_path / "compiler"
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)
    environment = os.environ | {"CXX": shlex.quote(str(compiler))}

    def run(module, flags, *paths):
        command = [sys.executable, "-m", module, *flags.split(), *paths]
        command += ["--model", folder, "--json", tmp_path / "results.json"]
        done = subprocess.run(
            command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        results = json.loads((tmp_path / "results.json").read_text())
        assert all(f"### {title}\n\n| " in done.stdout for title in results["tables"])
        return results

    return run


def test_the_probe_finds_a_peak_for_each_type_that_the_processor_multiplies(tmp_path, monkeypatch):
    monkeypatch.setattr("bench.probe.find_spec", lambda library: library == "numpy")
    with closing(Probe(tmp_path)) as probe:
        limits = probe.limits(1)
    assert 1e7 < limits.bandwidth < 1e12 and all(1e7 < p < 1e13 for p in limits.peaks.values())
    isas = gptkern.info()["available_isas"]
    needs = {"avx2": "int16", "avx512_vnni": "int8", "avx512_bf16": "bfloat16"}
    assert {"float32", *(needs[isa] for isa in isas if isa in needs)} <= set(limits.peaks)


@linux_only
def test_every_section_reports_a_table(run_bench):
    flags = "--dtypes bfloat16 --peers none --rounds 1 --kernels"
    results = run_bench("bench", flags, "512 x 768 x 2304")
    assert len(results["tables"]) == len(SECTIONS)
    decode = results["tables"]["Whole jobs"][0]
    share = decode["Tokens/s"] / decode["Roof"]
    assert decode["Share of roof"] == {"value": share, "at_least": 1.0, "met": share >= 1.0}


@linux_only
def test_another_build_is_compared_job_by_job(run_bench):
    other = Path(gptkern.__file__).parents[1]
    tables = run_bench("bench.against", "--dtypes int8 --jobs decode --rounds 1", other)["tables"]
    (row,) = tables["Speed in int8"]
    assert row["Median ratio"]["value"] == row["Tokens/s"] / row["The other's"]
    assert len(tables["Peak RssAnon in int8"]) == 2


def test_two_pythons_are_compared_job_by_job(run_bench):
    flags = "--dtypes int8 --jobs decode --rounds 1"
    results = run_bench("bench.builds", flags, sys.executable, sys.executable)
    (row,) = results["tables"]["Speed in int8"]
    assert row["Median ratio"]["value"] == row["Tokens/s"] / row["The baseline's"]


def test_a_type_or_job_that_an_older_build_lacks_is_left_out(run_bench, tmp_path):
    older = shutil.copytree(Path(gptkern.__file__).parent, tmp_path / "older" / "gptkern")
    with (older / "__init__.py").open("a") as file:
        file.write("del GPT2.session\n")
    with (older / "_base" / "checks.py").open("a") as file:
        file.write("DTYPES = ('float32', 'bfloat16', 'int8')\n")
    flags = "--dtypes int16,int8 --jobs prompt,kv-free --rounds 1"
    results = run_bench("bench.against", flags, older.parent)
    assert [note.split(" is left out")[0] for note in results["notes"]] == ["int16", "prompt"]
    assert [row["Job"] for row in results["tables"]["Speed in int8"]] == ["kv-free"]
    assert not any("int16" in title for title in results["tables"])


def test_both_sides_of_the_sessions_section_do_the_same_work(tiny_folder, need):
    need("transformers")
    found = []
    for name in ("gptkern", "transformers"):
        # In a process of its own, since a runtime changes its library's settings.
        with Worker(2, runtimes.load, f"{name}:float32", tiny_folder, None, 2) as worker:
            calls = [
                ("feed_loop", [1, 2], 9),
                ("search_beams", [1, 2], 9, 4),
                ("patch_each_head", [1, 2, 3], [4, 5, 6]),
            ]
            found.append([worker.call(methodcaller(*call)) for call in calls])
    loops, beams, patched = zip(*found, strict=True)
    assert loops[0] == loops[1] and beams[0] == beams[1]
    np.testing.assert_allclose(*patched, atol=1e-4)
    assert len(set(patched[0].round(3))) == 6


def test_the_race_takes_medians_and_names_a_peer_that_it_cannot_run(run_bench, tmp_path):
    flags = "--peers openvino:int8 --dtypes float32 --jobs decode,undrafted --rounds 4 --minutes 0"
    results = run_bench("bench.race", flags, tmp_path / "no-models")
    assert any(note.startswith("openvino is left out") for note in results["notes"])
    (row,) = results["tables"]["Tokens a second"]
    warm_up, *rounds = results["samples"]["gptkern:float32"]["decode"]
    assert len(rounds) == 3 and (row["first decode"], row["decode"]) == (warm_up, sorted(rounds)[1])
    assert row["undrafted"] != row["decode"]
    assert row["KL"] < 1e-8


def test_accuracy_ranks_the_types(run_bench, tmp_path):
    text = tmp_path / "story.txt"
    text.write_text("The pilot found the bridge, and then the boat. " * 8)
    tables = run_bench("bench.accuracy", "--perplexity", text, text)["tables"]
    kl = {row["Type"]: row["Mean KL, nats"] for row in tables["Against the oracle"]}
    assert kl["float32"] < kl["int16"] < kl["bfloat16"] < kl["int8"]
    assert kl["float32"] < 1e-8 < kl["bfloat16"]
    errors = [row["Surprisal's error, bits"] for row in tables["Against the oracle"]]
    assert errors[0] > 0 and errors == sorted(errors)
    exact, *others = tables["Perplexity"]
    assert [row["Distance from float32"] for row in others] == [
        abs(row["Perplexity"] / exact["Perplexity"] - 1) for row in others
    ]


@linux_only
def test_the_memory_watch_sees_a_peak_that_has_passed():
    program = "import time; x = b'1' * 100_000_000; time.sleep(0.3); del x; time.sleep(0.05)"
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        assert 100e6 < new_process.peak_private_bytes(process) < 150e6


@pytest.mark.parametrize("library", [kernel_libraries.Numpy, kernel_libraries.Torch])
def test_the_libraries_are_timed_on_the_same_functions(library, need):
    if library is kernel_libraries.Torch:
        need("torch")
    peer = library(threads=2)
    random = np.random.default_rng(0)
    for case in kernels.CASES:
        inputs = [random.random([min(n, 9) for n in shape], np.float32) for shape in case.shapes]
        if case.function == "linear_cross_entropy":
            inputs[2] = np.arange(9)
        if library is kernel_libraries.Numpy and case.options.get("approximate") == "none":
            continue
        given = [peer.array(values) for values in inputs]
        if case.has_weights:
            given[1] = peer.weights(inputs[1])
        got = getattr(peer, case.function)(*given, **case.options)
        expected = getattr(reference, case.function)(*inputs, **case.options)
        np.testing.assert_allclose(np.asarray(got), expected, atol=1e-5, err_msg=case.name)
