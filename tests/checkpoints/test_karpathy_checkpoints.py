"""nanoGPT's and llm.c's files, written from their documented layouts."""

import dataclasses
import pickle
import struct
import sys

import ml_dtypes
import numpy as np
import pytest
from checkpoint_writers import llmc_bytes, nanogpt_checkpoint, nanogpt_state

import gptkern
from gptkern import GPT2, CheckpointError, Config, reference

LLMC = Config(300, 16, 24, 4, 3, qkv_bias=True, tie_weights=True)
NANOGPT = dataclasses.replace(LLMC, activation="gelu")
IDS = np.arange(16)


def assert_is_model(model, config, weights):
    assert model.config == config
    np.testing.assert_allclose(model(IDS), reference.GPT2(config, weights)(IDS), rtol=0, atol=1e-4)


@pytest.mark.parametrize("version", [3, 5])
def test_llmc(make_weights, tmp_path, version):
    weights = make_weights(LLMC)
    (tmp_path / "model.bin").write_bytes(llmc_bytes(LLMC, weights, version))
    if version == 5:
        weights = {name: weights[name].astype(ml_dtypes.bfloat16).astype(float) for name in weights}
    assert_is_model(GPT2.from_pretrained(tmp_path / "model.bin"), LLMC, weights)
    converted = gptkern.convert(tmp_path / "model.bin", tmp_path / "converted")
    assert_is_model(GPT2.from_pretrained(converted), LLMC, weights)


@pytest.mark.parametrize(
    ("slot", "value", "message"),
    [
        (0, 20240527, "a training state of llm.c, not a model"),
        (1, 1, "version 1 is not supported"),
        (2, 2**31 - 1, "truncated"),
        (4, 10**9, "n_layers .* not 1000000000"),
        (4, 2, "damaged"),
        (5, 0, "n_heads"),
        (7, 0, "from before it padded its vocabulary"),
        (7, 299, "pads a vocabulary of 300 to only 299"),
    ],
)
def test_a_wrong_llmc_header_is_refused(make_weights, tmp_path, slot, value, message):
    data = bytearray(llmc_bytes(LLMC, make_weights(LLMC)))
    struct.pack_into("<i", data, 4 * slot, value)
    (tmp_path / "model.bin").write_bytes(data)
    with pytest.raises(CheckpointError, match=rf"model\.bin: .*{message}"):
        GPT2.from_pretrained(tmp_path / "model.bin")


@pytest.mark.parametrize("bias", [True, False])
def test_nanogpt(need, make_weights, tmp_path, bias):
    torch = need("torch")
    config = dataclasses.replace(NANOGPT, bias=bias, qkv_bias=bias)
    weights = make_weights(config)
    torch.save(nanogpt_checkpoint(torch, config, weights), tmp_path / "ckpt.pt")
    for source in (tmp_path / "ckpt.pt", tmp_path):
        assert_is_model(GPT2.from_pretrained(source), config, weights)
    folder = gptkern.convert(tmp_path, tmp_path / "converted")
    theirs = need("transformers").AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    logits = theirs(torch.tensor(IDS[None])).logits[0]
    np.testing.assert_allclose(GPT2.from_pretrained(tmp_path)(IDS), logits, rtol=0, atol=1e-4)


@pytest.mark.parametrize("dropped", [None, "transformer.wte.weight", "lm_head.weight"])
def test_a_nanogpt_state_dict_with_either_name_for_its_tied_head(make_weights, dropped):
    weights = make_weights(NANOGPT)
    state = {name: tensor for name, tensor in nanogpt_state(weights).items() if name != dropped}
    assert_is_model(GPT2.from_state_dict(state, n_heads=4, activation="gelu"), NANOGPT, weights)


@pytest.mark.filterwarnings("error")
def test_build_nanogpt(need, make_weights, tmp_path, monkeypatch):
    torch, weights = need("torch"), make_weights(LLMC)
    kind = dataclasses.make_dataclass(
        "GPTConfig", ["block_size", "vocab_size", "n_layer", "n_head", "n_embd"]
    )
    kind.__module__ = "__main__"
    state = {name: torch.tensor(tensor) for name, tensor in nanogpt_state(weights).items()}
    saved = {"model": state, "config": kind(16, 300, 3, 4, 24), "step": 5000, "val_loss": 3.2}
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["__main__"], "GPTConfig", kind, raising=False)
        torch.save(saved, tmp_path / "model_05000.pt")
    assert_is_model(GPT2.from_pretrained(tmp_path / "model_05000.pt"), LLMC, weights)
    assert_is_model(GPT2.from_state_dict(saved), LLMC, weights)
    assert_is_model(GPT2.from_state_dict(state, n_heads=4, activation="gelu_tanh"), LLMC, weights)
    assert_is_model(GPT2.from_pretrained(tmp_path, activation="gelu"), NANOGPT, weights)


def test_a_gelu_that_is_only_a_guess_gets_a_note(make_weights, recwarn):
    unbiased = dataclasses.replace(NANOGPT, bias=False, qkv_bias=False)
    GPT2.from_state_dict(nanogpt_state(make_weights(unbiased)), n_heads=4)
    state = nanogpt_state(make_weights(NANOGPT))
    GPT2.from_state_dict(state, config=LLMC)
    assert not recwarn
    with pytest.warns(UserWarning, match="activation='gelu_tanh' for build-nanogpt"):
        assert GPT2.from_state_dict(state, n_heads=4).config == NANOGPT
    with pytest.raises(ValueError, match="activation must be 'gelu_tanh', 'gelu'"):
        GPT2.from_state_dict(state, n_heads=4, activation="relu")


DROPOUTS = ["attn.attn_dropout", "attn.resid_dropout", "mlp.dropout"]


@pytest.mark.parametrize(
    ("layers", "model_args", "config", "noted"),
    [
        ([*DROPOUTS, "mlp.gelu"], False, NANOGPT, None),
        ([*DROPOUTS, "mlp.gelu"], True, NANOGPT, None),
        (DROPOUTS, True, LLMC, "nanoGPT before June 2023"),
        (["mlp.gelu"], False, LLMC, "layers of build-nanogpt"),
        (["mlp.gelu"], True, NANOGPT, None),
        (["mlp.act"], False, NANOGPT, "does not say which GELU"),
    ],
)
def test_the_gelu_is_told_by_the_layers_that_pytorch_lists(
    need, make_weights, tmp_path, recwarn, layers, model_args, config, noted
):
    torch, weights = need("torch"), make_weights(config)
    model = torch.nn.Module()

    def module(path):
        parent = model
        for name in path.split("."):
            if not hasattr(parent, name):
                parent.add_module(name, torch.nn.Module())
            parent = getattr(parent, name)
        return parent

    for name, tensor in nanogpt_state(weights).items():
        path, _, own_name = name.rpartition(".")
        module(path).register_buffer(own_name, torch.tensor(tensor))
    for layer in layers:
        module(f"transformer.h.0.{layer}")
    state = model.state_dict()
    torch.save({"model": state, "model_args": {}} if model_args else state, tmp_path / "model.pt")
    recwarn.clear()
    assert_is_model(GPT2.from_pretrained(tmp_path / "model.pt", n_heads=4), config, weights)
    assert [noted in str(note.message) for note in recwarn] == [True] * bool(noted)


def test_options_of_nanogpts_forks_are_refused_by_name(make_weights):
    checkpoint = {"model": nanogpt_state(make_weights(NANOGPT)), "model_args": {"use_relu": True}}
    with pytest.raises(CheckpointError, match="use_relu"):
        GPT2.from_state_dict(checkpoint)


@pytest.mark.real_weights
def test_the_padded_vocabulary_gets_gpt2s_tokenizer(make_weights):
    weights = make_weights(dataclasses.replace(NANOGPT, vocab_size=50304))
    model = GPT2.from_state_dict(nanogpt_state(weights), n_heads=4)
    assert model.score("Every effort").ids.tolist() == [6109, 3626]
    assert len(model.next_tokens("", 60000)) == 50257


@pytest.fixture
def character_model(make_weights, tmp_path):
    characters = sorted(set("To be, or not\né\\"))
    table = {character: id_ for id_, character in enumerate(characters)}
    meta = {"vocab_size": len(table), "itos": dict(enumerate(characters)), "stoi": table}
    (tmp_path / "meta.pkl").write_bytes(pickle.dumps(meta))
    config = dataclasses.replace(LLMC, vocab_size=len(table))
    (tmp_path / "model.bin").write_bytes(llmc_bytes(config, make_weights(config)))
    folder = gptkern.convert(tmp_path, tmp_path / "converted", tokenizer=tmp_path / "meta.pkl")
    return folder, table


def test_a_vocabulary_of_characters(character_model):
    folder, table = character_model
    model = GPT2.from_pretrained(folder)
    assert model.tokenizer.encode("To bé\n") == [table[character] for character in "To bé\n"]
    text = model.generate("To be", 200, temperature=3.0, seed=0)
    assert len(text) == 200 and set(text) == set(table)
    assert model.score("To be", bos=False).tokens == list("o be")
    for unknown in "x字":
        with pytest.raises(ValueError, match=f"'{unknown}', which the tokenizer has no token for"):
            model.generate(f"To {unknown}")
    with pytest.raises(ValueError, match="bos=False"):
        model.score("To be")


def test_transformers_reads_the_vocabulary_of_characters(need, character_model):
    folder, table = character_model
    theirs = need("transformers").AutoTokenizer.from_pretrained(folder)
    assert theirs.encode("To bé\n") == [table[character] for character in "To bé\n"]
    assert theirs.decode(theirs.encode("To bé\n")) == "To bé\n"
