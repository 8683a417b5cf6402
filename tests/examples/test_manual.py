"""The examples in docs/ run, and print what the pages show."""

import re
import shlex
from pathlib import Path

import pytest

from gptkern import GPT2

DOCS = Path(__file__).parents[2] / "docs"
NUMBER = re.compile(r"\d+\.\d+")

pytestmark = pytest.mark.real_weights


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S)
    assert found
    return found


@pytest.mark.parametrize("page", ["python.md", "ops.md"])
def test_a_pages_python_runs_from_top_to_bottom(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})


def test_changed_weights_change_the_model(real_model):
    names = {}
    exec(blocks("checkpoints.md", "python")[-1], names)
    assert isinstance(names["ablated"], GPT2)
    assert names["ablated"].score("The cat sat").loss != real_model.score("The cat sat").loss


@pytest.mark.parametrize("block", blocks("command-line.md", "console"), ids=lambda b: b.split()[2])
def test_a_command_prints_what_is_shown(block, run_cli):
    command, shown = block.split("\n", 1)
    printed = run_cli(*shlex.split(command)[2:]).out
    # The last digit of a number, and the end of its bar, may differ between processors.
    words = [re.sub("[\u2588-\u258f]", "", NUMBER.sub("", text)) for text in (printed, shown)]
    assert words[0] == words[1]
    numbers = [list(map(float, NUMBER.findall(text))) for text in (printed, shown)]
    assert numbers[0] == pytest.approx(numbers[1], rel=1e-3, abs=0.011)
