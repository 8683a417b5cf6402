import dataclasses
import math
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import gptkern
from gptkern import GPT2, CheckpointError, Config, reference


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def imported_after(code):
    finished = python(f"{code}\nimport sys; print(*sys.modules)")
    assert finished.returncode == 0, finished.stderr
    return set(finished.stdout.split())


def test_importing_ops_loads_neither_tokenizer_nor_hub_client():
    heavy = {
        "tiktoken",
        "huggingface_hub",
        "click",
        "rich",
        "torch",
        "matplotlib",
        "gptkern._tools",
    }
    assert not heavy & imported_after("import gptkern.ops")


def test_a_local_model_generates_without_the_hub_client(tiny_folder):
    modules = imported_after(
        "import gptkern._tools.main; "
        f"gptkern.GPT2.from_pretrained({str(tiny_folder)!r}).generate('a')"
    )
    assert not {"huggingface_hub", "msgspec", "rich", "torch"} & modules


def test_an_unknown_instruction_set_is_an_error_at_import():
    assert "ImportError" in python("import gptkern", GPTKERN_ISA="mmx").stderr


def test_info():
    info = gptkern.info()
    assert set(info) == {
        "version",
        "isa",
        "available_isas",
        "threads",
        "cuda_built",
        "cuda_devices",
    }
    assert info["isa"] in info["available_isas"] and info["version"] == gptkern.__version__


@pytest.mark.parametrize("shape", [(5,), (2, 5), (0,), (0, 5), (2, 0)])
def test_logits_have_the_shape_of_the_ids(tiny_model, shape):
    logits = tiny_model(np.ones(shape, np.uint8))
    assert (logits.shape, logits.dtype) == ((*shape, 300), np.float32)


def test_more_ids_than_the_context_is_an_error_with_both_numbers(tiny_model):
    with pytest.raises(ValueError, match=r"33 tokens.* 32"):
        tiny_model([0] * 33)


@pytest.mark.parametrize(
    ("id_", "error"),
    [(-1, ValueError), (300, ValueError), (2**32 + 5, ValueError), (1.0, TypeError)],
)
def test_a_wrong_id_is_never_wrapped_or_rounded(tiny_model, id_, error):
    for call in (tiny_model, tiny_model.generate_ids, tiny_model.score_ids):
        with pytest.raises(error, match=r"ids|rows"):
            call([[1, id_]])
    assert tiny_model([1]).shape == (1, 300)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"dtype": "float16"}, "dtype"), ({"device": "tpu"}, "device"), ({"threads": 0}, "threads")],
)
def test_placement_is_checked_before_the_source_is_opened(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        GPT2.from_pretrained(tmp_path / "absent", **arguments)


def test_next_tokens_are_the_oracles(tiny_model, tiny_folder):
    prompt = "The cat sat on the mat. " * 9  # longer than the context
    window = tiny_model.tokenizer.encode(prompt)[-32:]
    expected = reference.softmax(reference.GPT2.from_pretrained(tiny_folder)(window)[-1])
    candidates = tiny_model.next_tokens(prompt, k=1000)
    assert len(candidates) == 300
    assert [one.id for one in candidates[:5]] == np.argsort(-expected)[:5].tolist()
    for one in candidates:
        assert one.probability == pytest.approx(expected[one.id], rel=1e-3)
        assert one.token == tiny_model.tokenizer.token_text(one.id)


def test_a_random_model_is_seeded_and_guesses_blindly(tiny_config):
    first, again, other = (GPT2.random(tiny_config, seed=seed) for seed in (1, 1, 2))
    ids = np.arange(32)
    assert first.config == tiny_config
    assert np.array_equal(first(ids), again(ids)) and not np.allclose(first(ids), other(ids))
    assert first.score_ids([ids])[0].loss == pytest.approx(math.log(300), abs=0.1)


def test_a_model_too_large_for_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match=r"weights take [\d,.]+ GB"):
        GPT2.random(Config(emb_dim=12288, n_heads=96, n_layers=10_000))


def test_a_folder_without_a_tokenizer_takes_ids_and_explains_text(write_checkpoint, tiny_config):
    model = GPT2.from_pretrained(write_checkpoint(tiny_config, tokenizer=False))
    assert len(model.generate_ids([[1]], 3, stop_at_eos=False)[0]) == 3
    assert model.score_ids([[1, 2]])[0].tokens == ["<2>"]
    for call in (model.generate, model.score, model.next_tokens):
        with pytest.raises(CheckpointError, match=r"has no tokenizer.*tokenizer="):
            call("text")


def test_a_tokenizer_too_large_for_the_model_is_explained(tiny_config, tiny_folder):
    config = dataclasses.replace(tiny_config, vocab_size=260, bos_id=None, eos_id=None)
    with pytest.raises(ValueError, match=r"' cat'.*only 260 ids"):
        GPT2.random(config, tokenizer=tiny_folder).generate("a cat")


def test_windows_shift_by_one_and_drop_what_lacks_a_target():
    inputs, targets = gptkern.windows(range(9), 3, stride=3)
    assert inputs.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert targets.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert len(gptkern.windows(range(9), 3)[0]) == 6
    assert [part.shape for part in gptkern.windows([1, 2, 3], 3)] == [(0, 3), (0, 3)]
    with pytest.raises(ValueError, match="stride must be at least 1"):
        gptkern.windows(range(9), 3, stride=0)


@pytest.mark.real_weights
def test_distilgpt2_loads():
    model = GPT2.from_pretrained("distilbert/distilgpt2")
    assert model.config.num_parameters == 81_912_576
    assert model.next_tokens("The United States of", 1)[0].token == " America"


def test_results_pickle_under_their_public_names(tiny_model):
    results = [
        tiny_model.config,
        tiny_model.origin,
        tiny_model.perplexity("The cat"),
        gptkern.TrainingResult(1, 2.0, None, None, None),
        tiny_model.score("The cat"),
        tiny_model.inspect([1, 2]),
        tiny_model.next_tokens("The")[0],
        tiny_model.word_surprisal("The")[0],
    ]
    for result in results:
        data = pickle.dumps(result)
        assert b"gptkern._" not in data
        np.testing.assert_equal(vars(pickle.loads(data)), vars(result))
    assert pickle.loads(pickle.dumps(tiny_model.tokenizer)).encode(" cat") == [291]


def test_a_trace_prints_as_one_line(tiny_model):
    shown = "<gptkern.Trace of 2 tokens: hidden (3, 2, 48), attention (2, 3, 2, 2)>"
    assert repr(tiny_model.inspect([1, 2])) == shown


@pytest.mark.parametrize(
    ("kind", "maker"),
    [
        (GPT2, "from_pretrained"),
        (gptkern.Tokenizer, "load_tokenizer"),
        (gptkern.ops.Packed, "pack"),
    ],
)
def test_a_private_constructor_names_the_public_way(kind, maker):
    with pytest.raises(TypeError, match=maker):
        kind("gpt2")


def test_the_oracle_takes_start_and_end_from_the_tokenizer_too(
    write_checkpoint, tiny_config, make_weights
):
    config = dataclasses.replace(tiny_config, bos_id=None, eos_id=None)
    weights = make_weights(config)
    weights["lm_head.weight"][299] = (
        1.5
        * weights["lm_head.weight"][
            GPT2.from_state_dict(weights, config=config).generate_ids([[299]], 1)[0][0]
        ]
    )
    folder = write_checkpoint(config, weights)
    for model in (GPT2.from_pretrained(folder), gptkern.reference.GPT2.from_pretrained(folder)):
        assert model.generate_ids([[]], 1, stop_at_eos=False) == [[299]]
        assert model.generate_ids([[]], 1) == [[]]


def test_loaded_weights_can_be_changed_and_run(tiny_folder, tiny_model):
    config, weights = gptkern.load_weights(tiny_folder)
    assert np.array_equal(GPT2.from_state_dict(weights, config=config)([1]), tiny_model([1]))
    weights["h.1.mlp.c_proj.weight"][:] = 0
    assert not np.allclose(GPT2.from_state_dict(weights, config=config)([1]), tiny_model([1]))


def test_a_model_says_where_it_came_from_and_how_its_texts_start_and_end(tiny_model, tiny_folder):
    assert tiny_model.origin == gptkern.Origin(str(tiny_folder))
    assert (tiny_model.start_id, tiny_model.end_ids, tiny_model.labels) == (299, (299,), None)
    assert gptkern.load_config(tiny_folder) == tiny_model.config
    assert gptkern.Trainer(tiny_folder, labels=["a", "b"]).model().labels == ["a", "b"]
    texts = ["a<|endoftext|>", "<|end"]
    assert list(map(tiny_model.tokenizer.special_in, texts)) == ["<|endoftext|>", None]
