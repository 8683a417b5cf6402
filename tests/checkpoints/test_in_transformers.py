"""Saved folders give our answers in transformers 5, and in the 4 at GPTKERN_TRANSFORMERS_4."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import gptkern
from gptkern import GPT2, Config

TEXTS = ["The cat", "The cat sat on the mat, and then it sang to the owl", "a", "Café on the moon"]
CLASSIFIERS = ["whole", "converted", "merged", "marked"]


@pytest.fixture(scope="module")
def work(tmp_path_factory, tiny_folder, make_weights, need):
    work = tmp_path_factory.mktemp("work")
    rows = [{"kind": "xyz"[n % 3], "line": f"{TEXTS[n % 4]} {n}"} for n in range(24)]
    (work / "rows.json").write_text(json.dumps(rows))
    marked = shutil.copytree(tiny_folder, work / "base")
    tokenizers = need("transformers").AutoTokenizer
    tokenizers.from_pretrained(marked, add_bos_token=True, add_eos_token=True).save_pretrained(
        marked
    )
    options = {"column": "line", "label": "kind", "context": 6, "steps": 2, "lr": 0.01}
    gptkern.train(work / "rows.json", work / "whole", model=tiny_folder, **options)
    gptkern.train(work / "rows.json", work / "adapter", model=tiny_folder, lora=2, **options)
    gptkern.train(work / "rows.json", work / "marked", model=marked, **options)
    gptkern.convert(work / "whole", work / "converted")
    gptkern.convert(work / "adapter", work / "merged")

    (work / "story.txt").write_text("The cat sat on the mat. " * 20)
    shape = {"layers": 1, "heads": 1, "width": 8, "context": 16}
    gptkern.train(work / "story.txt", work / "new", new=True, characters=True, steps=2, **shape)
    letters = {letter: id_ for id_, letter in enumerate(sorted(set("The cat")))}
    (work / "meta.pkl").write_bytes(pickle.dumps({"stoi": letters}))
    config = Config(len(letters), 16, 8, 1, 1)
    model = GPT2.from_state_dict(make_weights(config), config=config, tokenizer=work / "meta.pkl")
    model.save(work / "meta")
    return work


@pytest.fixture(scope="module", params=["4", "5"])
def theirs(request, work):
    variables = dict(os.environ)
    if request.param == "4":
        if "GPTKERN_TRANSFORMERS_4" not in variables and variables.get("CI") != "true":
            pytest.skip("GPTKERN_TRANSFORMERS_4 names no folder with transformers 4")
        variables["PYTHONPATH"] = variables["GPTKERN_TRANSFORMERS_4"]

    def call(function, folder, **arguments):
        return function, {"folder": str(work / folder), **arguments}

    calls = {name: call("classes", name, texts=TEXTS) for name in CLASSIFIERS}
    calls |= {name: call("loss", name, text="The cat") for name in ("new", "meta")}
    calls["batches"] = call("classes", "whole", texts=TEXTS, batch_size=2)
    calls["text"] = call("continuation", "new", text="The")
    script = Path(__file__).with_name("peer_answers.py")
    printed = subprocess.check_output(
        [sys.executable, script], input=json.dumps(calls).encode(), env=variables
    )
    answers = json.loads(printed)
    assert answers["version"].startswith(f"{request.param}.")
    return answers


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_the_command_python_a_copy_and_transformers_agree(work, theirs, run_cli, name):
    expected = np.array(theirs[name])
    untidy = [unicodedata.normalize("NFD", f"  {text} ") for text in TEXTS]
    table = work / "texts.json"
    table.write_text(json.dumps([{"text": "another column", "line": text} for text in untidy]))
    for folder in {name, {"converted": "whole", "merged": "adapter"}.get(name, name)}:
        found = GPT2.from_pretrained(work / folder).classify(untidy)
        np.testing.assert_allclose(found, expected, atol=1e-5)
        rows = json.loads(run_cli("classify", table, "--model", work / folder, "--json").out)
        assert [row["predicted"] for row in rows] == ["xyz"[n] for n in expected.argmax(1)]
        assert [row["probability"] for row in rows] == pytest.approx(expected.max(1), abs=1e-5)


def test_a_classifier_takes_batches(theirs):
    np.testing.assert_allclose(theirs["batches"], theirs["whole"], atol=1e-5)


@pytest.mark.parametrize("name", ["new", "meta"])
def test_a_model_of_characters_has_our_loss(work, theirs, name):
    ours = GPT2.from_pretrained(work / name).score("The cat", bos=False).loss
    assert theirs[name] == pytest.approx(ours, abs=1e-5)


def test_a_new_model_generates_to_the_end_of_its_context(work, theirs):
    assert theirs["text"] == "The" + GPT2.from_pretrained(work / "new").generate("The", 13)


def test_a_new_model_has_the_length_that_llama_cpp_reads(work):
    assert json.loads((work / "new/config.json").read_text())["n_ctx"] == 16


def test_the_manuals_call_opens_an_adapter_in_peft(work, tiny_folder, need):
    torch, peft, transformers = map(need, ("torch", "peft", "transformers"))
    kind = transformers.AutoModelForSequenceClassification
    model = peft.PeftModel.from_pretrained(
        kind.from_pretrained(tiny_folder, num_labels=3), work / "adapter"
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(work / "adapter")
    with torch.no_grad():
        logits = model(**tokenizer(TEXTS[1], truncation=True, return_tensors="pt")).logits
    ours = GPT2.from_pretrained(work / "adapter").classify(TEXTS[1])
    np.testing.assert_allclose(ours, logits.softmax(-1), atol=1e-5)


@pytest.mark.parametrize("pad_id", [None, 299])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("added", ["add_bos_token", "add_eos_token"])
def test_their_classifier_gives_their_answers(write_checkpoint, need, added, side, pad_id):
    torch, transformers = need("torch"), need("transformers")
    folder = write_checkpoint(Config(300, 8, 8, 1, 1, qkv_bias=True, n_classes=2))
    model = transformers.GPT2ForSequenceClassification.from_pretrained(folder, pad_token_id=pad_id)
    model.save_pretrained(folder := folder / "theirs")
    settings = {added: True, "truncation_side": side, "model_max_length": 7}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder.parent, **settings)
    tokenizer.save_pretrained(folder)
    texts = [" The cat ", TEXTS[1]]
    with torch.no_grad():
        inputs = (tokenizer(text, truncation=True, return_tensors="pt") for text in texts)
        expected = [model(**one).logits[0].softmax(-1) for one in inputs]
    for source in (folder, gptkern.convert(folder, folder.parent / "copy")):
        with pytest.warns(UserWarning, match="cut to the 7 tokens"):
            found = GPT2.from_pretrained(source).classify(texts)
        np.testing.assert_allclose(found, expected, atol=1e-5)
