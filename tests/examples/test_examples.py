import math
import re
import runpy
from pathlib import Path

import pytest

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


def test_prompting(run):
    answers = [line.split()[:2] for line in run("prompting").splitlines()[-4:]]
    assert ["Italy", "Rome"] in answers and ["Germany", "Berlin"] in answers


def test_look_inside(run, tmp_path):
    run("look_inside")
    for name in ("attention.png", "logit-lens.png"):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")
