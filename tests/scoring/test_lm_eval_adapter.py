import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from lm_eval.api.instance import Instance

from gptkern.integrations.lm_eval import GptkernLM

DOCUMENTS = [
    {"text": "The cat sat on the", "choices": ["mat", "cat and the dog"], "label": 0},
    {"text": "It rained, " * 9 + "and", "choices": ["then", "the"], "label": 1},
]
TASKS = {
    "choose": {
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}],
    },
    "roll": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "text",
        "metric_list": [{"metric": "bits_per_byte"}],
    },
    "write": {
        "output_type": "generate_until",
        "doc_to_text": "text",
        "doc_to_target": "text",
        "generation_kwargs": {"until": ["\n"], "max_gen_toks": 6},
        "metric_list": [{"metric": "exact_match"}],
    },
}
# The adapter's module is run as the harness's command line, where PyTorch cannot be imported.
WITHOUT_TORCH = """
import runpy, sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: (
    None if name in ("torch", "transformers") else find(name, *rest)
)
runpy.run_module("gptkern.integrations.lm_eval", run_name="__main__")
"""


def requests(kind, *arguments):
    return [Instance(kind, {}, args, index) for index, args in enumerate(arguments)]


def test_the_harness_runs_all_three_kinds_of_task_without_pytorch(
    tiny_folder, tiny_model, tmp_path
):
    data = tmp_path / "data.jsonl"
    data.write_text("".join(json.dumps(document) + "\n" for document in DOCUMENTS))
    local = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
    for name, task in TASKS.items():
        definition = {"task": name, "test_split": "test", **local, **task}
        (tmp_path / f"{name}.yaml").write_text(json.dumps(definition))
    arguments = ["--model=gptkern", f"--model_args=pretrained={tiny_folder}"]
    arguments += ["--include_path=.", "--tasks=choose,roll,write", "--output_path=out"]
    offline = {"HF_DATASETS_OFFLINE": "1", "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")}
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *arguments, "--log_samples"],
        cwd=tmp_path,
        env=os.environ | offline,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    assert done.returncode == 0, done.stderr

    def answers(name):
        [path] = tmp_path.glob(f"out/*/samples_{name}_*.jsonl")
        return [json.loads(line)["filtered_resps"] for line in path.read_bytes().splitlines()]

    for document, answer in zip(DOCUMENTS, answers("choose"), strict=True):
        pairs = [(document["text"], " " + choice) for choice in document["choices"]]
        assert [float(nats) for nats, _ in answer] == [
            n for n, _ in tiny_model.loglikelihood(pairs)
        ]
    short = DOCUMENTS[0]["text"]
    assert float(answers("roll")[0][0]) == pytest.approx(tiny_model.score(short).logprobs.sum())
    assert answers("write")[0] == [tiny_model.generate(short, 6, stop="\n")]
    [path] = tmp_path.glob("out/*/results_*.json")
    report = json.loads(path.read_bytes())
    assert math.isfinite(report["results"]["roll"]["bits_per_byte,none"])
    assert report["config"]["model_dtype"] == "float32"


def test_rolling_gives_the_last_window_a_full_context(tiny_model):
    text = "The" + " cat sat on" * 23
    ids = [299, *tiny_model.tokenizer.encode(text)]
    first, second, last = tiny_model.score_ids([ids[:33], ids[32:65], ids[-33:]])
    expected = first.logprobs.sum() + second.logprobs.sum() + last.logprobs[-(70 - 64) :].sum()
    found = GptkernLM(tiny_model).loglikelihood_rolling(requests("rolling", (text,), ("",)))
    assert found == pytest.approx([expected, 0])


def test_generation_stops_at_the_first_stop_string(real_model):
    prompt = "Every effort moves you"
    asked = requests(
        "generate_until",
        (prompt, {"until": ["step", "\n"], "max_gen_toks": 10}),
        (prompt, {"until": "first", "max_new_tokens": 10, "do_sample": False}),
    )
    assert GptkernLM(real_model).generate_until(asked) == [" forward.", " forward.\n\nThe "]


def test_a_long_prompt_is_cut_to_leave_room(tiny_model):
    asked = requests("generate_until", ("The" + " cat sat" * 30, {"max_gen_toks": 8}))
    assert GptkernLM(tiny_model).generate_until(asked) == [tiny_model.generate(" cat sat" * 12, 8)]


def test_sampling_follows_the_harness_seed(tiny_model):
    asked = requests("generate_until", *[("The", {"temperature": 1.0, "top_k": 50})] * 2)
    runs = []
    for _ in range(2):
        np.random.seed(7)
        runs.append(GptkernLM(tiny_model).generate_until(asked))
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]


@pytest.mark.parametrize("settings", [{"typical_p": 0.5}, {"max_gen_toks": 32}])
def test_settings_that_cannot_be_honoured_are_refused(tiny_model, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        GptkernLM(tiny_model).generate_until(requests("generate_until", ("The", settings)))


def test_options_go_with_a_source(tiny_folder, tiny_model):
    assert GptkernLM(tiny_folder, dtype="int8").model.dtype == "int8"
    with pytest.raises(TypeError, match="dtype must go with a source"):
        GptkernLM(tiny_model, dtype="int8")
