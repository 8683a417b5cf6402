"""The adapter beside the harness's own transformers back end, given the same arguments."""

import json
import shutil

import numpy as np
import pytest
from lm_eval.api.instance import Instance

import gptkern
from gptkern.integrations.lm_eval import GptkernLM

LONG = "The cat sat on the mat, and é " * 6
PAIRS = [
    ("The cat sat on the", " mat"),
    ("The cat ", "sat"),
    (LONG, "the cat"),
    ("", "The cat"),
    ("", "<|endoftext|>The cat"),
    ("<|endoftext|>The cat<|endoftext|>The", " mat"),
]
PROMPTS = ["The cat", LONG, LONG + "é", "<|endoftext|>The mat", "a<|endoftext|>"]


def requests(*arguments):
    return [Instance("any", {}, args, index) for index, args in enumerate(arguments)]


def both(need, **arguments):
    """Each made as the harness makes it, with its command line's default device."""
    theirs = need("lm_eval.models.huggingface").HFLM
    typed = ",".join(f"{name}={value}" for name, value in arguments.items())
    common = {"batch_size": 1, "device": "cuda:0"}
    return [kind.create_from_arg_string(typed, common) for kind in (GptkernLM, theirs)]


def assert_same_answers(ours, theirs):
    found, expected = (lm.loglikelihood(requests(*PAIRS)) for lm in (ours, theirs))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)
    texts = requests(*[(text,) for text in PROMPTS])
    found, expected = (lm.loglikelihood_rolling(texts) for lm in (ours, theirs))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)
    assert_same_texts(ours, theirs, until=["e"], max_gen_toks=7, repetition_penalty=1.0)


def assert_same_texts(ours, theirs, prompts=PROMPTS, **settings):
    asked = requests(*[(prompt, settings) for prompt in prompts])
    assert ours.generate_until(asked) == theirs.generate_until(asked)


@pytest.mark.parametrize(
    "arguments",
    [
        {"dtype": "auto", "trust_remote_code": True, "revision": "main"},
        {"dtype": "float", "max_length": 13, "parallelize": False, "backend": "causal"},
        {"dtype": "float32", "add_bos_token": True, "max_length": 20},
        {"add_bos_token": False, "prefix_token_id": 7, "use_fast_tokenizer": True},
    ],
    ids=str,
)
def test_the_answers_are_those_of_the_transformers_back_end(need, tiny_folder, arguments):
    assert_same_answers(*both(need, pretrained=tiny_folder, **arguments))


@pytest.mark.parametrize("arguments", [{}, {"add_bos_token": False}], ids=str)
def test_a_tokenizer_that_adds_its_start_token(need, tiny_folder, tmp_path, arguments):
    shutil.copytree(tiny_folder, tmp_path / "step-5")
    tokenizer = need("transformers").AutoTokenizer.from_pretrained(tiny_folder, add_bos_token=True)
    tokenizer.save_pretrained(tmp_path / "step-5")
    for name in ("config.json", "vocab.json", "merges.txt"):  # that back end looks here too
        shutil.copy(tiny_folder / name, tmp_path)
    assert_same_answers(*both(need, pretrained=tmp_path, subfolder="step-5", **arguments))


def test_an_adapter_and_another_tokenizer(
    need, tiny_folder, write_checkpoint, tiny_config, tmp_path
):
    peft, base = need("peft"), write_checkpoint(tiny_config, tokenizer=False)
    need("torch").manual_seed(0)
    model = need("transformers").GPT2LMHeadModel.from_pretrained(base)
    settings = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, fan_in_fan_out=True)
    peft.get_peft_model(model, settings).save_pretrained(tmp_path)
    ours, theirs = both(need, pretrained=base, peft=tmp_path, tokenizer=tiny_folder)
    assert_same_answers(ours, theirs)
    assert "peft_sha" in ours.get_model_info()


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.8, "until": ["e"]},
        {"no_repeat_ngram_size": 1, "min_p": 0.2, "length_penalty": 2.0},
        {"num_beams": 3, "length_penalty": 0.5},
        {"do_sample": True, "temperature": 1.0, "min_p": 1.0},
    ],
    ids=str,
)
def test_options_of_decoding(need, tiny_folder, settings):
    assert_same_texts(*both(need, pretrained=tiny_folder), max_gen_toks=8, **settings)


def test_min_new_tokens_holds_back_the_end(need, write_checkpoint, tiny_config, make_weights):
    weights = make_weights(tiny_config)
    weights["ln_f.bias"] += 10 * weights["lm_head.weight"][299]  # end-of-text always wins
    ours, theirs = both(need, pretrained=write_checkpoint(tiny_config, weights))
    texts = ours.generate_until(requests(("The", {}), ("The", {"min_new_tokens": 3})))
    assert texts[0] == "" != texts[1]
    assert_same_texts(ours, theirs, max_gen_toks=8, min_new_tokens=3)


def test_a_penalty_among_the_model_arguments_holds_for_every_task(tiny_folder, tiny_model):
    found = GptkernLM(tiny_folder, repetition_penalty=3).generate_until(requests(("The", {})))
    assert found == [tiny_model.generate("The", 16, repetition_penalty=3)]
    assert found != [tiny_model.generate("The", 16)]


def test_the_best_beam_is_cut_at_a_stop_string(tiny_model):
    whole = tiny_model.generate("The cat", 8, num_beams=3)
    asked = requests(("The cat", {"num_beams": 3, "max_gen_toks": 8, "until": [whole[-1]]}))
    assert GptkernLM(tiny_model).generate_until(asked) == [whole[: whole.index(whole[-1])]]


def test_a_tasks_max_length_counts_the_prompt(need, tiny_folder):
    ours, theirs = both(need, pretrained=tiny_folder)
    assert_same_texts(ours, theirs, ["The", "The cat sat"], max_length=9, max_gen_toks=2)


def test_sampling_is_among_fifty_tokens_as_in_transformers(tiny_model):
    def sample(**settings):
        np.random.seed(0)
        asked = requests(*[("The", {"temperature": 5.0, "max_gen_toks": 8, **settings})] * 4)
        return GptkernLM(tiny_model).generate_until(asked)

    assert sample() == sample(top_k=50) != sample(top_k=0)


def test_arguments_that_would_change_the_results_are_refused_or_noted(tiny_folder):
    for name, value in {"load_in_8bit": True, "backend": "seq2seq", "max_lenght": 8}.items():
        with pytest.raises((TypeError, ValueError), match=f"model argument {name}"):
            GptkernLM(tiny_folder, **{name: value})
    with pytest.warns(UserWarning, match="no float16"):
        assert GptkernLM(tiny_folder, dtype="float16").model.dtype == "float32"
    with pytest.warns(UserWarning, match="cut to the model's context of 32"):
        longer = GptkernLM(tiny_folder, max_length=2048)
    asked = requests(*PAIRS)
    assert longer.loglikelihood(asked) == GptkernLM(tiny_folder).loglikelihood(asked)


@pytest.mark.real_weights
def test_the_commit_and_the_dtype_are_on_record():
    record = GptkernLM(pretrained="openai-community/gpt2", dtype="auto").get_model_info()
    assert json.loads(json.dumps(record)) == {
        "model_num_parameters": 124_439_808,
        "model_dtype": "float32",
        "model_device": "cpu",
        "model_revision": "main",
        "model_sha": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
        "gptkern_version": gptkern.__version__,
    }


def test_a_run_has_a_progress_bar_and_one_note_for_all_split_words(tiny_model, capsys):
    with pytest.warns(UserWarning, match="in 600 of 1,200 pairs") as notes:
        GptkernLM(tiny_model).loglikelihood(requests(*[("The c", "at sat"), ("The", " cat")] * 600))
    assert len(notes) == 1
    assert "1200/1200" in capsys.readouterr().err
