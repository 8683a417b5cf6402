import ast
import math
import os
import random
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from gptkern import GPT2, Config, load_weights

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.real_weights


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    def output_of(name):
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return output_of


def test_every_example_has_a_test():
    assert all(f"test_{path.stem}" in globals() for path in EXAMPLES.glob("*.py"))


def test_every_example_is_listed():
    listed = re.findall(r"\]\((\w+\.py)\)", (EXAMPLES / "README.md").read_text("utf-8"))
    assert sorted(listed) == sorted(path.name for path in EXAMPLES.glob("*.py"))


def test_forward_pass(run):
    out = run("forward_pass")
    assert "(12, 4, 64)" in out and "(4, 50257)" in out and "' forward'" in out
    assert float(out.split()[-1]) < 1e-3


def test_untrained(run):
    out = run("untrained")
    _, untrained, trained = map(float, re.findall(r"loss ([\d.]+)", out))
    assert untrained == pytest.approx(math.log(50257), abs=0.5)
    assert trained < 4
    assert out.count("moves you forward.") == 1


def test_training_objective(run):
    out = run("training_objective")
    assert "inputs  [464, 2068, 7586," in out and "targets [2068, 7586," in out
    assert out.count("%") == 16


def test_small_model(run):
    out = run("small_model")
    seen, unseen = zip(*re.findall(r"loss ([\d.]+),.* ([\d.]+)", out), strict=True)
    assert float(seen[0]) == pytest.approx(math.log(256), abs=0.2) and float(seen[-1]) < 0.5
    assert float(unseen[0]) > min(map(float, unseen)) < float(unseen[-1])
    assert "The keeper of the lighthouse" in out


def test_prompting(run):
    answers = [line.split()[:2] for line in run("prompting").splitlines()[-4:]]
    assert ["Italy", "Rome"] in answers and ["Germany", "Berlin"] in answers


def test_look_inside(run, tmp_path):
    run("look_inside")
    for name in ("attention.png", "logit-lens.png"):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


def test_dialogue(run):
    *turns, _, _, held = run("dialogue").splitlines()
    assert [turn[:2] for turn in turns] == ["Q:", "A:"] * 3
    assert all(len(turn.split()) > 2 for turn in turns)
    assert held == "".join(f"{turn}<|endoftext|>" for turn in turns)


def test_half_typed(run):
    lines = run("half_typed").splitlines()
    for word, plain, finished in zip(
        ("sandwich", "Canberra", "violin"), lines[::2], lines[1::2], strict=True
    ):
        assert word in finished and word not in plain


def test_json_output(run, need):
    need("llguidance")
    people = [ast.literal_eval(line) for line in run("json_output").splitlines()]
    assert [list(person) for person in people] == [["name", "job", "age"]] * 3
    assert all(0 <= person["age"] <= 120 for person in people)


def test_compressor(run):
    out = run("compressor")
    _, zlib, gpt2 = map(int, re.findall(r"(\d+) bytes", out))
    assert gpt2 < zlib / 3
    assert out.endswith(f"Back:  {runpy.run_path(EXAMPLES / 'compressor.py')['TEXT']}\n")


def test_the_compressor_needs_equal_bits_and_has_them_on_any_threads(write_checkpoint):
    coder = runpy.run_path(EXAMPLES / "compressor.py")
    folder = write_checkpoint(Config(300, 512, 48, 3, 2))
    one, three = (GPT2.from_pretrained(folder, threads=threads) for threads in (1, 3))
    generator = random.Random(0)
    for length in [*range(20), 300]:  # the last is longer than the context
        text = "".join(generator.choices("The cat\n\0é字🙂", k=length))
        data = coder["compress"](one, text)
        assert coder["decompress"](three, data) == text
    assert coder["decompress"](GPT2.from_pretrained(folder, dtype="bfloat16"), data) != text


def test_steering(run):
    plain, steered = (re.findall("ocean|sea|waves", line) for line in run("steering").splitlines())
    assert not plain and len(steered) >= 2


def test_patching(run, tmp_path):
    heads = [line.split()[0] for line in run("patching").splitlines()]
    assert heads[:3] == ["9.9", "9.6", "10.0"]  # the name movers of Wang et al. (2022)
    assert heads[-2:] == ["11.10", "10.7"]  # and their negative name movers
    assert (tmp_path / "patching.png").read_bytes().startswith(b"\x89PNG")


def test_attribution(run, tmp_path):
    heads = [line.split()[0] for line in run("attribution").splitlines()]
    assert sorted(heads[:3]) == ["10.0", "9.6", "9.9"]  # the name movers, as above
    assert sorted(heads[-2:]) == ["10.7", "11.10"]
    assert (tmp_path / "attribution.png").read_bytes().startswith(b"\x89PNG")


def test_regression(run):
    error, bad, middling, good = map(float, re.findall(r"\d+\.\d+", run("regression")))
    assert error < 0.1 and bad < 2 < middling < 4 < good


def test_preferences(run):
    *losses, unseen = map(float, re.findall(r"-?\d+\.\d+", run("preferences")))
    assert losses[0] == pytest.approx(math.log(2), abs=0.001)
    assert losses == sorted(losses, reverse=True) and losses[-1] < 0.6 and unseen > 0.3


def test_distilling(run):
    before, after = map(float, re.findall(r"\d+\.\d+", run("distilling")))
    assert after < 0.7 * before


# Two ranks as any user, on any number of cores, over shared memory and the loopback interface.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
# mpiexec listens on every interface, so it gets a network that has only loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "sh"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a network namespace")
def test_data_parallel(need, tmp_path):
    """Two ranks end with the weights of one that has both halves of each step."""
    need("mpi4py")
    weights = []
    for ranks in "12":
        (folder := tmp_path / ranks).mkdir()
        line = ["mpiexec", "-n", ranks, sys.executable, EXAMPLES / "data_parallel.py"]
        out = subprocess.check_output(
            [*ISOLATED, *line],
            cwd=folder,
            env=os.environ | OPEN_MPI,
            stdin=subprocess.DEVNULL,
            text=True,
            timeout=300,
        )
        first, *_, last = map(float, re.findall(rf"loss ([\d.]+) on {ranks} ranks", out))
        assert last < first / 2
        weights.append(load_weights(folder / "shared-run")[1])
    for name, alone in weights[0].items():
        assert_allclose(weights[1][name], alone, rtol=0, atol=1e-4, err_msg=name)
