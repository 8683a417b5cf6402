"""Fixtures that tests of every area share: tiny models, the real one, and the command line."""

import functools
import importlib
import io
import json
import os
import shutil
import sys
from typing import NamedTuple

import numpy as np
import pytest
from safetensors.numpy import save_file

from gptkern import GPT2, Config, info
from gptkern._checkpoints.huggingface import settings_for
from gptkern._checkpoints.shapes import tensor_shapes
from gptkern._text.vocabulary import BYTE_ALPHABET
from gptkern._tools.main import main

# With the 256 bytes and end-of-text, these 43 make 300 tokens. "Ġ" is how the files spell a space.
MERGES = (
    "Ġ t,Ġ a,h e,i n,r e,o n,Ġt he,e r,Ġ s,a t,Ġ w,Ġ o,e n,Ġ c,i t,i s,a n,o r,e s,Ġ b,e d,Ġ f,"
    "in g,Ġ p,o u,Ġa n,a l,a r,Ġt o,Ġ m,Ġo f,Ġ in,Ġ d,Ġ h,Ġan d,Ġc at,Ġs at,Ġ on,Ġm at,T he,Ġ Ġ,"
    "Ã ©,â Ģ"
)
IN_CI = os.environ.get("CI") == "true"
# The fixtures through which a test asks for what `pip install ".[test]"` may not bring.
EQUIPMENT = {"need", "need_program", "gpu", "emulator"}


def pytest_collection_modifyitems(items):
    for item in items:
        if "real_model" in item.fixturenames:
            item.add_marker(pytest.mark.real_weights)
        if item.nodeid.startswith("tests/bench/"):
            item.add_marker(pytest.mark.slow)
        on_gpu = hasattr(item, "callspec") and item.callspec.params.get("device") == "cuda"
        skipped = any(mark.args[0] for mark in item.iter_markers("skipif"))
        if on_gpu or skipped or EQUIPMENT.intersection(item.fixturenames):
            item.add_marker(pytest.mark.equipment)
        if not any(map(item.get_closest_marker, ("equipment", "large", "real_weights", "slow"))):
            item.add_marker(pytest.mark.quick)


@pytest.fixture(scope="session")
def need():
    """Imports a package that only some tests need. CI installs them all, so there none may lack."""
    return importlib.import_module if IN_CI else pytest.importorskip


@pytest.fixture(scope="session")
def need_program():
    """`need` for a program. Looks in `paths`, and then on the PATH."""

    def find(name, *paths):
        found = shutil.which(name, path=os.pathsep.join([*paths, os.environ["PATH"]]))
        return found or (pytest.fail if IN_CI else pytest.skip)(f"{name} is missing")

    return find


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not info()["cuda_devices"]:
        pytest.skip("no CUDA device" if info()["cuda_built"] else "built without CUDA")
    return request.param


@pytest.fixture(scope="module", params=["float32", "int16", "bfloat16", "int8"])
def dtype(request, device):
    if request.param in ("int16", "int8") and device == "cuda":
        pytest.skip("the integer types run on the CPU only")
    return request.param


@pytest.fixture(scope="session")
def make_weights():
    """Random weights in which every tensor matters: no bias is 0, and no scale is 1."""

    def make(config, seed=0):
        generator = np.random.default_rng(seed)
        weights = {}
        for name, shape in tensor_shapes(config):
            values = generator.standard_normal(shape)
            if len(shape) == 1:
                values = 0.2 * values + name.endswith(".weight")
            else:
                values *= 1.5 / np.sqrt(shape[0] if name.startswith("h.") else shape[1])
            weights[name] = values.astype(np.float32)
        return weights

    return make


@pytest.fixture(scope="session")
def assert_won():
    """Replays the draws of csrc/core/sampling.h: each new token won, or lost by `slack` at most.

    Any logit may win, so that tests more of a row than a greedy token does.
    """

    def scramble(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    def mix(key, count):
        return scramble((key + (count + 1) * 0x9E3779B97F4A7C15) % 2**64)

    def check(logits, prompt, new, seed, slack):
        seed = functools.reduce(mix, prompt, scramble(seed))
        for step, (row, token) in enumerate(zip(logits, new, strict=True)):
            key = mix(seed, step)
            uniforms = np.array([(mix(key, id) >> 11 | 1) / 2**53 for id in range(len(row))])
            speeds = row - np.log(-np.log1p(-uniforms))
            assert speeds[token] >= speeds.max() - slack

    return check


@pytest.fixture(scope="session")
def write_checkpoint(tmp_path_factory, make_weights):
    """Writes a new Hugging Face folder, with a byte-level tokenizer of 300 tokens."""

    def write(config, weights=None, tokenizer=True):
        folder = tmp_path_factory.mktemp("checkpoint")
        weights = make_weights(config) if weights is None else weights
        contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in weights.items()}
        save_file(contiguous, folder / "model.safetensors", metadata={"format": "pt"})
        (folder / "config.json").write_text(json.dumps(settings_for(config, {})))
        if tokenizer:
            merges = MERGES.split(",")
            tokens = [*BYTE_ALPHABET, *(pair.replace(" ", "") for pair in merges), "<|endoftext|>"]
            ids = {token: id_ for id_, token in enumerate(tokens)}
            (folder / "vocab.json").write_text(json.dumps(ids))
            (folder / "merges.txt").write_bytes("\n".join(["#version: 0.2", *merges, ""]).encode())
        return folder

    return write


@pytest.fixture(scope="session")
def tiny_config():
    return Config(300, 32, 48, 3, 2, qkv_bias=True, bos_id=299, eos_id=299)


@pytest.fixture(scope="session")
def tiny_folder(write_checkpoint, tiny_config):
    return write_checkpoint(tiny_config)


@pytest.fixture(scope="session")
def tiny_model(tiny_folder):
    return GPT2.from_pretrained(tiny_folder)


@pytest.fixture(scope="session")
def real_model():
    return GPT2.from_pretrained()


class Finished(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def run_cli(capsys, monkeypatch):
    """Runs the gptkern command in this process. `stdin` is text or bytes."""

    def run(*arguments, stdin=""):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data), "utf-8"))
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        return Finished(exit_.value.code, *capsys.readouterr())

    return run
