"""Checkpoints of the model class in Raschka's package, llms-from-scratch."""

from argparse import Namespace

import numpy as np
import pytest
from checkpoint_writers import liven

import gptkern
from gptkern import GPT2, CheckpointError, Config

SHAPE = {"vocab_size": 300, "context_length": 16, "emb_dim": 24, "n_heads": 4, "n_layers": 2}
IDS = np.random.default_rng(0).integers(0, 300, (1, 16))


@pytest.fixture(scope="module")
def torch(need):
    return need("torch")


@pytest.fixture
def make(torch, need):
    def model(classes=None, kind="GPTModel", **options):
        torch.manual_seed(0)
        settings = SHAPE | {"drop_rate": 0.1, "qkv_bias": False} | options
        theirs = getattr(need("llms_from_scratch.ch04"), kind)(settings)
        if classes:
            theirs.out_head = torch.nn.Linear(24, classes)
        return liven(torch, theirs)

    return model


def assert_close(logits, expected):
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("qkv_bias", [False, True])
@pytest.mark.parametrize("form", ["plain", "with optimizer", "compiled", "safetensors"])
def test_each_way_of_saving_gives_the_books_logits(torch, need, make, tmp_path, form, qkv_bias):
    theirs = make(qkv_bias=qkv_bias)
    state, path = theirs.state_dict(), tmp_path / "model.pth"
    if form == "with optimizer":
        optimizer = torch.optim.AdamW(theirs.parameters())
        state = {"model_state_dict": state, "optimizer_state_dict": optimizer.state_dict()}
        state |= {"loss": np.float64(1.2), "step": np.int64(3), "args": Namespace(lr=0.1)}
    elif form == "compiled":
        state = {f"module._orig_mod.{name}": tensor for name, tensor in state.items()}
    (need("safetensors.torch").save_file if form == "safetensors" else torch.save)(state, path)
    for ours in (GPT2.from_pretrained(path, n_heads=4), GPT2.from_state_dict(state, n_heads=4)):
        assert ours.config == Config(**SHAPE, qkv_bias=qkv_bias)
        assert_close(ours(IDS), theirs(torch.tensor(IDS)))


@pytest.mark.parametrize("qkv_bias", [False, True])
def test_the_books_faster_class_loads_too(torch, make, qkv_bias):
    theirs = make(kind="GPTModelFast", qkv_bias=qkv_bias)
    ours = GPT2.from_state_dict(theirs.state_dict(), n_heads=4)
    assert_close(ours(IDS), theirs(torch.tensor(IDS)))


def test_the_head_count_of_an_unusual_shape_is_asked_for(make):
    with pytest.raises(CheckpointError, match=r"width 24 with 2 layers.*n_heads="):
        GPT2.from_state_dict(make().state_dict())
    with pytest.raises(CheckpointError, match="n_heads must divide"):
        GPT2.from_state_dict(make().state_dict(), n_heads=5)


@pytest.mark.real_weights
def test_gpt2s_vocabulary_gets_its_tokenizer_also_when_converted(torch, need, make, tmp_path):
    transformers = need("transformers")
    theirs = make(vocab_size=50257)
    torch.save(theirs.state_dict(), tmp_path / "model.pth")
    ids = torch.tensor([[6109, 3626, 6100, 345]])
    expected = need("llms_from_scratch.ch04").generate_text_simple(theirs, ids, 20, 16)[0, 4:]
    folder = gptkern.convert(tmp_path / "model.pth", tmp_path / "converted", n_heads=4)
    text = transformers.AutoTokenizer.from_pretrained(folder).decode(expected)
    for ours in (GPT2.from_pretrained(tmp_path, n_heads=4), GPT2.from_pretrained(folder)):
        assert ours.generate("Every effort moves you", 20) == text
    reopened = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    assert reopened.config.eos_token_id == 50256
    assert_close(reopened(ids).logits, theirs(ids))


def test_the_spam_classifier_is_read_after_padding(torch, need, make, tiny_folder, tmp_path):
    theirs = make(classes=2)
    torch.save(theirs.state_dict(), tmp_path / "classifier.pth")
    options = {"n_heads": 4, "tokenizer": tiny_folder}
    folder = gptkern.convert(tmp_path / "classifier.pth", tmp_path / "converted", **options)
    for ours in (GPT2.from_pretrained(tmp_path, **options), GPT2.from_pretrained(folder)):
        padded = torch.tensor([[*ours.tokenizer.encode("The cat"), 299, 299, 299]])
        assert_close(ours.classify(["The cat"], pad_to=5), theirs(padded)[:, -1].softmax(-1))
        with pytest.raises(ValueError, match="pad_to="):
            ours.classify(["The cat"])
    reopened = need("transformers").AutoModelForSequenceClassification.from_pretrained(folder)
    assert_close(reopened.requires_grad_(False)(padded).logits, theirs(padded)[:, -1])


def test_unmerged_lora_is_refused_by_name(need, make):
    theirs = make()
    need("llms_from_scratch.appendix_e").replace_linear_with_lora(theirs, rank=2, alpha=2)
    with pytest.raises(CheckpointError, match=r"trf_blocks\.0\.att\.W_query\.lora\.A.*merge"):
        GPT2.from_state_dict(theirs.state_dict(), n_heads=4)


@pytest.mark.parametrize(
    "name", ["trf_blocks.1.att.W_key.bias", "trf_blocks.0.norm2.shift", "out_head.weight"]
)
def test_a_missing_tensor_is_named_as_the_book_names_it(make, name):
    state = make(qkv_bias=True).state_dict()
    del state[name]
    with pytest.raises(CheckpointError, match=f"'{name}' is missing"):
        GPT2.from_state_dict(state, n_heads=4)


def test_a_tied_model_of_which_safetensors_stored_one_name(torch, need, make, tmp_path):
    theirs = make()
    theirs.out_head.weight = theirs.tok_emb.weight
    need("safetensors.torch").save_model(theirs, tmp_path / "model.safetensors")
    model = GPT2.from_pretrained(tmp_path / "model.safetensors", n_heads=4)
    assert model.config.tie_weights
    assert_close(model(IDS), theirs(torch.tensor(IDS)))
