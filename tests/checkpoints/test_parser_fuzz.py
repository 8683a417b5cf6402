"""Damaged files give a model or a CheckpointError: never another exception, or much memory."""

import json
import pickle
import random
import tracemalloc

import numpy as np
import pytest
from checkpoint_writers import llmc_bytes, nanogpt_checkpoint, nanogpt_state

from gptkern import GPT2, CheckpointError, Config
from gptkern._checkpoints.characters import files_for_meta

CONFIG = Config(300, 8, 8, 2, 2, qkv_bias=True, tie_weights=True)
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1,
    3,
    10**9,
    2**64,
    0.5,
    float("nan"),
    "",
    "x",
    [],
    [[1]],
    {},
    {"a": 1},
]
ROUNDS = 200


def damage_bytes(generator, data, reach):
    data = bytearray(data)
    at = generator.randrange(min(reach, len(data)))
    kind = generator.randrange(4)
    if kind == 0:
        data[at] ^= 1 << generator.randrange(8)
    elif kind == 1:
        data[at : at + 4] = generator.choice(
            [b"\xff\xff\xff\x7f", b"\0\0\0\x80", bytes(4), b"9999"]
        )
    elif kind == 2:
        data[at:at] = generator.randbytes(generator.randint(1, 8))
    else:
        del data[generator.choice([at, generator.randrange(len(data))]) :]
    return bytes(data)


def damage_tree(generator, value):
    """Replaces or removes one node."""
    if not isinstance(value, dict | list) or not value or generator.random() < 0.15:
        return generator.choice(ODD_VALUES)
    copy = value.copy()
    key = generator.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if generator.random() < 0.2:
        del copy[key]
    else:
        copy[key] = damage_tree(generator, value[key])
    return copy


def fuzz(load_damaged, rounds=ROUNDS):
    refused = 0
    tracemalloc.start()
    try:
        for seed in range(rounds):
            try:
                model = load_damaged(random.Random(seed))
                assert model([0]).shape == (1, model.config.n_classes or model.config.vocab_size)
            except CheckpointError:
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert 0 < refused < rounds


def fuzz_file(path, damage, load, rounds=ROUNDS):
    clean = path.read_bytes()
    load()

    def load_damaged(generator):
        path.unlink()  # an earlier round may still have it mapped
        path.write_bytes(damage(generator, clean))
        return load()

    fuzz(load_damaged, rounds)


def damage_json(generator, data):
    return json.dumps(damage_tree(generator, json.loads(data))).encode()


def damage_start(reach):
    return lambda generator, data: damage_bytes(generator, data, reach)


@pytest.fixture
def folder(write_checkpoint):
    return write_checkpoint(CONFIG)


def with_tokenizer(folder, **options):
    model = GPT2.from_pretrained(folder, threads=1, **options)
    tokenizer = model.tokenizer
    assert isinstance(tokenizer.decode(range(tokenizer.vocab_size)), str)
    assert tokenizer.encode("") == []
    return model


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("config.json", damage_json),
        ("config.json", damage_start(10**6)),
        ("model.safetensors", damage_start(3000)),
        ("vocab.json", damage_json),
        ("merges.txt", damage_start(10**6)),
    ],
)
def test_a_hugging_face_folder(folder, name, damage):
    fuzz_file(folder / name, damage, lambda: with_tokenizer(folder))


def test_an_index_of_shards(folder):
    (folder / "model.safetensors").rename(folder / "shard.safetensors")
    index = {"metadata": {}, "weight_map": dict.fromkeys("ab", "shard.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    fuzz_file(folder / "model.safetensors.index.json", damage_json, lambda: with_tokenizer(folder))


def test_a_tokenizer_json(folder):
    files = files_for_meta(pickle.dumps({"stoi": {"a": 0, "b": 1, "ab": 2}}))
    tokenizer = json.loads(files["tokenizer.json"])
    tokenizer["model"]["merges"] = [["a", "b"]]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    fuzz_file(folder / "tokenizer.json", damage_json, lambda: with_tokenizer(folder))


def test_a_meta_pkl(folder):
    meta = folder / "meta.pkl"
    meta.write_bytes(pickle.dumps({"vocab_size": 2, "stoi": {"a": 0, "b": 1, "c": 2}}))
    fuzz_file(meta, damage_start(100), lambda: with_tokenizer(folder, tokenizer=meta))


@pytest.mark.parametrize("opcode", [pickle.LONG_BINPUT, pickle.BINBYTES])
def test_a_meta_pkl_cannot_claim_memory(folder, opcode):
    meta = folder / "meta.pkl"
    clean = pickle.dumps({"stoi": {"a": 0, "b": 1, "c": 2}}, 2)

    def damage(generator, data):
        return generator.choice([data, data[:-1] + opcode + (10**8).to_bytes(4, "little") + b"."])

    meta.write_bytes(clean)
    fuzz_file(meta, damage, lambda: with_tokenizer(folder, tokenizer=meta), rounds=8)


def test_an_llmc_file(make_weights, tmp_path):
    path = tmp_path / "model.bin"
    path.write_bytes(llmc_bytes(CONFIG, make_weights(CONFIG)))
    fuzz_file(path, damage_start(40), lambda: GPT2.from_pretrained(path, threads=1))


def test_a_pickle(need, make_weights, tmp_path):
    torch, path = need("torch"), tmp_path / "ckpt.pt"
    torch.save(nanogpt_checkpoint(torch, CONFIG, make_weights(CONFIG)), path)
    fuzz_file(path, damage_start(6000), lambda: GPT2.from_pretrained(path, threads=1), rounds=60)


def test_a_state_dict(make_weights):
    clean = {
        "model": nanogpt_state(make_weights(CONFIG)),
        "model_args": {"n_head": 2, "bias": True},
    }

    def load_damaged(generator):
        state = dict(clean["model"])
        name = generator.choice(list(state))
        kind = generator.randrange(4)
        if kind == 0:
            return GPT2.from_state_dict(
                {"": 0} | {key: damage_tree(generator, clean[key]) for key in clean}
            )
        if kind == 1:
            state[name] = np.ones(generator.choices([0, 1, 8, 24], k=generator.randrange(4)))
        elif kind == 2:
            state[name] = state[name].astype(generator.choice([">f4", "f2", "c8", "O", "U3", "?"]))
        else:
            state[name.replace("1", generator.choice(["01", "7", "9" * 9, "9" * 5000]))] = (
                state.pop(name)
            )
        return GPT2.from_state_dict(clean | {"model": state}, threads=1)

    fuzz(load_damaged)
