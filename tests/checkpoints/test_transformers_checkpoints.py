"""Folders that transformers itself saved."""

import numpy as np
import pytest
from checkpoint_writers import liven

import gptkern
from gptkern import GPT2

IDS = np.random.default_rng(0).integers(0, 300, (2, 16))


@pytest.fixture(scope="module")
def torch(need):
    return need("torch")


@pytest.fixture(scope="module")
def transformers(need):
    return need("transformers")


@pytest.fixture
def make(torch, transformers):
    def model(kind="GPT2LMHeadModel", **options):
        torch.manual_seed(0)
        shape = {"vocab_size": 300, "n_positions": 16, "n_embd": 24, "n_layer": 3, "n_head": 2}
        return liven(torch, getattr(transformers, kind)(transformers.GPT2Config(**shape | options)))

    return model


def assert_same_logits(torch, ours, theirs):
    expected = theirs(torch.tensor(IDS)).logits.detach()
    np.testing.assert_allclose(ours(IDS), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation_function": "gelu"},
        {"activation_function": "gelu_fast"},
        {"activation_function": "gelu_python"},
        {"activation_function": "gelu_python_tanh"},
        {"activation_function": "gelu_accurate"},
        {"activation_function": "gelu_pytorch_tanh"},
        {"n_inner": 37},
        {"layer_norm_epsilon": 0.1},
        {"scale_attn_weights": False},
        {"scale_attn_by_inverse_layer_idx": True},
        {"reorder_and_upcast_attn": True},
        {"tie_word_embeddings": False},
    ],
    ids=str,
)
def test_each_option_is_followed_and_survives_convert(torch, make, tmp_path, options):
    theirs = make(**options)
    theirs.save_pretrained(tmp_path / "saved")
    assert_same_logits(torch, GPT2.from_pretrained(tmp_path / "saved"), theirs)
    converted = gptkern.convert(tmp_path / "saved", tmp_path / "converted")
    assert_same_logits(torch, GPT2.from_pretrained(converted), theirs)
    assert_same_logits(
        torch, GPT2.from_pretrained(converted), type(theirs).from_pretrained(converted)
    )


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("form", ["shards", "pickle", "old pickle", "state dict"])
def test_each_way_of_storing_weights(torch, make, tmp_path, form, dtype):
    theirs = make().to(getattr(torch, dtype))
    if form == "shards":
        theirs.save_pretrained(tmp_path, max_shard_size="20KB")
        assert len(list(tmp_path.glob("*.safetensors"))) > 1
    else:
        theirs.config.save_pretrained(tmp_path)
        zipped = {"_use_new_zipfile_serialization": form != "old pickle"}
        torch.save(theirs.state_dict(), tmp_path / "pytorch_model.bin", **zipped)
    if form == "state dict":
        ours = GPT2.from_state_dict(theirs.state_dict(keep_vars=True), n_heads=2)
    else:
        ours = GPT2.from_pretrained(tmp_path)
    assert ours.config.tie_weights
    assert_same_logits(torch, ours, theirs.float())


def test_a_body_saved_without_its_head_gets_the_tied_one(torch, make, tmp_path):
    theirs = make()
    theirs.transformer.save_pretrained(tmp_path)
    assert_same_logits(torch, GPT2.from_pretrained(tmp_path), theirs)


def test_a_classifier_keeps_its_answers_and_labels(torch, make, tiny_folder, tmp_path):
    labels = {0: "bad", 1: "fair", 2: "good"}
    theirs = make("GPT2ForSequenceClassification", id2label=labels)
    theirs.save_pretrained(tmp_path / "saved")
    converted = gptkern.convert(tmp_path / "saved", tmp_path / "converted", tokenizer=tiny_folder)
    ours = GPT2.from_pretrained(converted)
    expected = theirs(torch.tensor([ours.tokenizer.encode("The cat sat")])).logits.softmax(-1)
    np.testing.assert_allclose(ours.classify(["The cat sat"]), expected, atol=1e-5)
    assert type(theirs).from_pretrained(converted).config.id2label == labels


def test_tokens_added_before_fine_tuning_are_used(torch, transformers, make, tiny_folder, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_folder)
    tokenizer.add_special_tokens({"bos_token": "<|start|>", "eos_token": "<|end|>"})
    theirs = make(vocab_size=320, bos_token_id=300, eos_token_id=301)
    tokenizer.save_pretrained(tmp_path)
    theirs.save_pretrained(tmp_path)
    ours = GPT2.from_pretrained(tmp_path)
    ids = torch.tensor([tokenizer.encode("<|start|>The cat<|end|>")])
    expected = theirs(ids, labels=ids).loss.item()
    assert ours.score("The cat<|end|>").loss == pytest.approx(expected, abs=1e-4)


def test_a_model_with_two_heads_gives_the_logits_of_its_language_head(torch, need, tmp_path):
    transformers = need("transformers")
    config = transformers.GPT2Config(vocab_size=50, n_positions=8, n_embd=8, n_head=2, n_layer=1)
    theirs = liven(torch, transformers.GPT2DoubleHeadsModel(config))
    theirs.save_pretrained(tmp_path)
    expected = theirs(torch.tensor([[1, 2, 3]])).logits
    np.testing.assert_allclose(GPT2.from_pretrained(tmp_path)([[1, 2, 3]]), expected, atol=1e-4)
