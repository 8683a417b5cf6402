"""What a model keeps besides its weights, through every way of copying it."""

import dataclasses
import json
import pickle
import shutil
import warnings

import numpy as np
import pytest

import gptkern
from gptkern import GPT2, Config, LoRA, Trainer, reference

TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
PROMPT = [1, 2, 3]


def edit(path, **changes):
    earlier = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(earlier | changes))


@pytest.fixture
def source(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "source")


def resumed(source, target):
    return Trainer.resume(Trainer(source).save(target.with_name("state"))).save(target)


def trained(source, target):
    (story := target.with_name("story.txt")).write_text("The cat sat on the mat. " * 40)
    gptkern.train(story, target, model=source, steps=1, lr=1e-12)


def rebuilt(source, target):
    config, weights = gptkern.load_weights(source)
    GPT2.from_state_dict(weights, config=config).save(target)


def merged(source, target):
    gptkern.convert(Trainer(source, lora=LoRA(1)).save(target.with_name("adapter")), target)


COPIES = [gptkern.convert, resumed, trained, rebuilt, merged]


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("listed_in", ["config.json", "generation_config.json"])
def test_a_copy_keeps_its_template_and_stops_at_every_end(
    source, tiny_model, tmp_path, copy, listed_in
):
    whole = tiny_model.generate_ids([PROMPT], 9)[0]
    length = next(place for place, id_ in enumerate(whole) if id_ != whole[0])
    edit(source / "generation_config.json", top_k=7)
    edit(source / listed_in, eos_token_id=[299, whole[length]])
    (source / "chat_template.jinja").write_text(TEMPLATE)
    copy(source, target := tmp_path / "copy")
    assert (target / "chat_template.jinja").read_text() == TEMPLATE
    settings = json.loads((target / "generation_config.json").read_text())
    assert (settings["top_k"], settings["eos_token_id"]) == (7, [299, whole[length]])
    for kind in (reference.GPT2, GPT2):
        assert kind.from_pretrained(target).generate_ids([PROMPT], 9) == [whole[:length]]


def test_an_end_that_the_tokenizer_overrules_does_not_come_back(source, tiny_model, tmp_path):
    whole = tiny_model.generate_ids([PROMPT], 9)
    edit(source / "tokenizer_config.json", eos_token="<|endoftext|>")
    for name in ("config.json", "generation_config.json"):
        edit(source / name, eos_token_id=whole[0][1])
    with pytest.warns(UserWarning, match="end token is the tokenizer's"):
        GPT2.from_pretrained(source).save(tmp_path / "copy")
    assert GPT2.from_pretrained(tmp_path / "copy").generate_ids([PROMPT], 9) == whole


@pytest.mark.parametrize("listed", [299, [299, 7]])
def test_the_end_of_a_text_still_ends_a_model_that_has_an_end_of_turns(source, tmp_path, listed):
    edit(source / "config.json", eos_token_id=listed)
    edit(source / "tokenizer_config.json", eos_token="(")
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        gptkern.convert(source, tmp_path / "copy")
    assert len(notes) == (listed == 299)
    config, weights = gptkern.load_weights(tmp_path / "copy")
    assert GPT2.from_state_dict(weights, config=config).end_ids == (7, 299)
    chosen = dataclasses.replace(config, eos_id=5)
    assert GPT2.from_state_dict(weights, config=chosen).end_ids == (5,)


@pytest.mark.parametrize("copy", COPIES)
def test_no_saved_file_holds_an_absolute_path(source, tmp_path, copy):
    edit(source / "config.json", _name_or_path=str(source))
    edit(source / "tokenizer_config.json", name_or_path=str(source), tokenizer_file=str(source))
    copy(source, tmp_path / "copy")
    saved = [path for path in tmp_path.rglob("*") if path.is_file() and path.parent != source]
    assert [path for path in saved if tmp_path.name.encode() in path.read_bytes()] == []


@pytest.fixture(scope="module")
def own_tokens(write_checkpoint):
    """As many ids as GPT-2 has, which are not GPT-2's."""
    folder = write_checkpoint(Config(50257, 8, 4, 1, 2))
    ids = json.loads((folder / "vocab.json").read_text())
    (folder / "vocab.json").write_text(json.dumps(ids | {f"w{n}": n for n in range(300, 50257)}))
    return folder


def test_weights_that_were_read_keep_their_tokenizer(own_tokens, tmp_path):
    config, weights = gptkern.load_weights(own_tokens)
    fewer = {name: tensor for name, tensor in weights.items() if not name.startswith("h.1.")}
    whole = GPT2.from_state_dict(weights, config=config)
    original = GPT2.from_pretrained(own_tokens)
    for model in (
        whole,
        GPT2.from_pretrained(whole.save(tmp_path)),
        GPT2.from_state_dict(weights, n_heads=1),
        GPT2.from_state_dict(fewer, config=dataclasses.replace(config, n_layers=1)),
        GPT2.from_state_dict(Trainer(own_tokens).weights(), n_heads=1),
        GPT2.random(config),
    ):
        assert model.tokenizer.encode("The cat") == original.tokenizer.encode("The cat")
    np.testing.assert_array_equal(whole.score("The cat").bits, original.score("The cat").bits)


def test_what_load_weights_gives_pickles_as_plain_data(tiny_folder, tiny_config):
    config, weights = gptkern.load_weights(tiny_folder)
    assert b"gptkern" not in pickle.dumps(weights)
    assert pickle.loads(pickle.dumps(config)) == tiny_config
    assert b"_checkpoints" not in pickle.dumps(config)
