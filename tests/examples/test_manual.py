"""Every page of the manual is run from top to bottom, in a folder with the files that it names."""

import ast
import dataclasses
import glob
import json
import pickle
import re
import runpy
import shlex
import subprocess
import sys
from gzip import compress
from pathlib import Path

import pytest

import gptkern

ROOT = Path(__file__).parents[2]
READMES = [ROOT / folder / "README.md" for folder in (".", "bench", "examples")]
PAGES = [*READMES, *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^( *)```(\S*)\n(.*?)^\1```", re.S | re.M)
NUMBER = re.compile(r"\d+\.\d+")

SHOWN_FILE = re.compile(r"`(\S+)`:\n\n```\w*\n(.*?)```", re.S)
DATA_LANGUAGES = {"", "text", "json", "csv", "cpp", "cmake", "toml"}
# Any example that none of these patterns finds must run.
NOT_RUN = {
    r"^(\w+=\S+ )*(pip|python3? -m (venv|build)|\.|cibuildwheel) ": "builds or installs",
    r"^(\w+=\S+ )*(pytest|bash \.ci/|(bash|python) tests/)": "is a part of CI itself",
    r"^python -m bench": "takes minutes; tests/bench runs short forms",
    r"^dask |--scheduler": "needs fixed ports; tests/scoring starts its own cluster",
    r"lambada_openai": "downloads a data set; tests/scoring runs a local task",
    r"from transformers import": "test_transformers_page.py runs it, with the tables below it",
}
if not gptkern.info()["cuda_devices"]:
    NOT_RUN[r'device="cuda"|--device cuda'] = "needs a GPU"


def examples(page):
    """Each (language, text) that can run here: a whole block, or one command of a script."""
    for _, language, block in FENCE.findall(page.read_text("utf-8")):
        if language in DATA_LANGUAGES:
            assert not re.match(r"\s*(\$|gptkern|python|from|import) ", block), "name its language"
            continue
        assert language in ("python", "sh", "console"), f"nothing runs {language!r}"
        parts = [block]
        if language == "sh":
            lines = block.replace("\\\n", " ").replace("&&", "\n").splitlines()
            parts = [line.strip() for line in lines if shlex.split(line, comments=True)]
        for part in parts:
            if not any(re.search(pattern, part) for pattern in NOT_RUN):
                yield language, part


def run_python(block, names):
    """An expression must have the value that a comment after it or below it shows."""
    lines = [*block.splitlines(), ""]
    for statement in ast.parse(block).body:
        code = ast.get_source_segment(block, statement)
        if not isinstance(statement, ast.Expr):
            exec(code, names)
            continue
        value = eval(code, names)
        last, below = lines[statement.end_lineno - 1 : statement.end_lineno + 1]
        comment = re.match(r"\s*# ([^;]*)", last[statement.end_col_offset :] or below)
        try:
            shown = ast.literal_eval(comment[1] if comment else "")
        except (SyntaxError, ValueError):  # no comment, or one in words
            continue
        assert value == shown, code


def run_command(command, run_cli):
    program, *words = shlex.split(command, comments=True)
    if program == "python":
        return subprocess.check_output([sys.executable, *words], text=True)
    assert program == "gptkern", f"run {command!r} here, or say in NOT_RUN why it cannot be"
    done = run_cli(*(one for word in words for one in sorted(glob.glob(word)) or [word]))
    assert done.code == 0, f"{command}: {done.err}"
    return done.out


def assert_as_shown(printed, shown):
    # The last digit of a number, and the end of its bar, may differ between processors.
    words = [re.sub("[\u2588-\u258f]", "", NUMBER.sub("", text)) for text in (printed, shown)]
    assert words[0] == words[1]
    numbers = [list(map(float, NUMBER.findall(text))) for text in (printed, shown)]
    assert numbers[0] == pytest.approx(numbers[1], rel=1e-3, abs=0.011)


def write_texts(page):
    Path("book.txt").write_text("It was a dark and stormy night.\n")
    Path("stimuli.csv").write_text("item,sentence\n1,The horse raced past the barn fell.\n")
    Path("shards").mkdir()
    line = json.dumps({"id": "a1", "text": "The cat sat on the mat."})
    Path("shards/00.jsonl.gz").write_bytes(compress(line.encode()))
    for name, content in SHOWN_FILE.findall(page.read_text("utf-8")):
        Path(name).write_text(content)


def write_checkpoints(need, make_weights):
    """Returns the names that the page takes as given."""
    torch, writers = need("torch"), runpy.run_path(ROOT / "tests/checkpoints/checkpoint_writers.py")
    config = gptkern.Config(3, 8, 12, 6, 1, qkv_bias=True, tie_weights=True)
    weights = make_weights(config)
    book = need("llms_from_scratch.ch04").GPTModel(dataclasses.asdict(config))
    torch.save(book.state_dict(), "model.pth")
    torch.save({"model_state_dict": book.state_dict()}, "model_and_optimizer.pth")
    Path("gpt2_124M_bf16.bin").write_bytes(writers["llmc_bytes"](config, weights, version=5))
    Path("out-shakespeare-char").mkdir()
    torch.save(
        writers["nanogpt_checkpoint"](torch, config, weights), "out-shakespeare-char/ckpt.pt"
    )
    Path("data/shakespeare_char").mkdir(parents=True)
    meta = {"stoi": {"a": 0, "b": 1, "c": 2}}
    Path("data/shakespeare_char/meta.pkl").write_bytes(pickle.dumps(meta))
    return {"my_torch_model": book}


@pytest.mark.real_weights
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_examples_run(
    page, run_cli, need, make_weights, tiny_folder, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    # To train GPT-2 takes too long for every example. tests/installs does it for the README's.
    monkeypatch.setattr("gptkern._tools.train.starting_model.DEFAULT_MODEL", str(tiny_folder))
    write_texts(page)
    names = write_checkpoints(need, make_weights) if page.name == "checkpoints.md" else {}
    for language, text in examples(page):
        if language == "python":
            run_python(text, names)
        elif language == "sh":
            run_command(text, run_cli)
        else:
            for session in re.split(r"^\$ ", text, flags=re.M)[1:]:
                command, shown = session.split("\n", 1)
                assert_as_shown(run_command(command, run_cli), shown)


def test_the_readme_generates_scores_and_trains_and_shows_a_kernel():
    shown = "\n".join(text for _, text in examples(PAGES[0]))
    for verb in ("generate", "score", "train"):
        assert f"gptkern {verb} " in shown and f".{verb}(" in shown
    assert "ops.attention(" in shown and "reference.attention(" in shown


def test_a_wrong_value_in_a_comment_fails():
    for block in ("1 + 1  # 3", "1 + 1\n# 3"):
        with pytest.raises(AssertionError):
            run_python(block, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_lead_somewhere(page):
    prose = FENCE.sub("", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
