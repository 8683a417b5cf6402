"""Tokenizers' files as published models have them: at odds with each other, or incomplete."""

import dataclasses
import hashlib
import json
import pickle
import random
import re

import pytest
from tokenizer_kinds import ANGLED, LINES, edit, random_texts

import gptkern
from gptkern import GPT2, CheckpointError, Config, load_tokenizer
from gptkern._text import vocabulary
from gptkern._text.tiktoken_backend import TiktokenBackend

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:the tokenizer has no token")


@pytest.fixture
def same_ids(their_tokenizer):
    def check(folder):
        ours, theirs = load_tokenizer(folder), their_tokenizer(folder)
        for text in random_texts(100):
            assert ours.encode(text) == theirs.encode(text, add_special_tokens=False)

    return check


def starts_with(model, start):
    expected = model.score_ids([[start, *model.tokenizer.encode("The cat")]])[0]
    return model.score("The cat").logprobs.tolist() == expected.logprobs.tolist()


@pytest.mark.parametrize("stale", [50256, 7])
@pytest.mark.parametrize("named", [True, False])
def test_the_tokenizers_end_of_text_wins_over_a_stale_config(write_checkpoint, named, stale):
    folder = write_checkpoint(Config(50300, 8, 4, 1, 1, bos_id=stale, eos_id=stale))
    ids = json.loads((folder / "vocab.json").read_text())
    edit(folder / "vocab.json", **{f"word{id_}": id_ for id_ in range(len(ids), 50300)})
    if named:
        edit(folder / "tokenizer_config.json", bos_token="<|endoftext|>", eos_token="<|endoftext|>")
    with pytest.warns(UserWarning, match=f"start token is the tokenizer's, 299, not .*{stale}"):
        model = GPT2.from_pretrained(folder)
    assert (model.config.bos_id, model.config.eos_id) == (299, 299)
    assert starts_with(model, 299)


def test_a_config_that_the_caller_gave_wins_over_the_tokenizer(saved):
    config, weights = gptkern.load_weights(saved("wordpiece"))
    for start, expected in [(None, 2), (9, 9)]:
        given = dataclasses.replace(config, bos_id=start)
        model = GPT2.from_state_dict(weights, config=given, tokenizer=saved("wordpiece"))
        assert starts_with(model, expected)


def test_config_json_serves_where_the_tokenizer_names_no_token(copied):
    folder = copied("unigram")
    edit(folder / "tokenizer_config.json", bos_token=None, eos_token=None)
    edit(folder / "config.json", bos_token_id=2, eos_token_id=1)
    assert starts_with(GPT2.from_pretrained(folder), 2)


@pytest.mark.parametrize("name", ["tokenizer_config.json", "special_tokens_map.json"])
@pytest.mark.parametrize("form", [str, lambda text: {"__type": "AddedToken", "content": text}])
def test_tokens_named_only_in_the_settings_start_and_end_texts(write_checkpoint, name, form):
    folder = write_checkpoint(Config(301, 16, 8, 1, 1))
    ids = json.loads((folder / "vocab.json").read_text())
    del ids["<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps(ids | {"<s>": 299, "</s>": 300}))
    edit(folder / name, **{role: form(text) for role, text in ANGLED.items()})
    model = GPT2.from_pretrained(folder)
    assert starts_with(model, 299)
    assert model.tokenizer.encode("<s>!</s>", allow_special=True) == [299, 0, 300]
    options = {"temperature": 50.0, "seed": 0}
    endless = model.generate_ids([[1]], 3000, stop_at_eos=False, **options)[0]
    assert model.generate_ids([[1]], 3000, **options)[0] == endless[: endless.index(300)]


@pytest.mark.parametrize("name", ["GPT2Tokenizer", "PreTrainedTokenizerFast", None])
@pytest.mark.parametrize("kind", ["byte-level", "prefixed"])
def test_files_that_differ_on_the_prefix_space(copied, same_ids, kind, name):
    folder = copied(kind)
    edit(
        folder / "tokenizer_config.json", add_prefix_space=kind != "prefixed", tokenizer_class=name
    )
    same_ids(folder)


def test_the_first_merge_may_be_missing(write_checkpoint, tiny_config, same_ids):
    folder = write_checkpoint(tiny_config)
    lines = (folder / "merges.txt").read_bytes().split(b"\n")
    (folder / "merges.txt").write_bytes(b"\n".join(lines[1:]))  # no "#version" is no loss
    assert len(load_tokenizer(folder).encode(" the")) == 1
    (folder / "merges.txt").write_bytes(b"\n".join([lines[0], *lines[2:]]))
    assert len(load_tokenizer(folder).encode(" the")) == 3
    same_ids(folder)


@pytest.mark.parametrize("tidy", [True, False], ids=["tidy", "repeated and shuffled"])
def test_tiktoken_follows_any_list_of_merges(need, tmp_path, tidy):
    library, generator, verdicts = need("tokenizers"), random.Random(0), []
    for _ in range(300):
        tokens, merges = ["a", "b"], []
        while len(merges) < (5 if tidy else 9):
            pair = tuple(generator.choices(tokens[: None if tidy else 5], k=2))
            if is_new := "".join(pair) not in tokens:
                tokens.append("".join(pair))
            if is_new or not tidy:
                merges.append(pair)
        if not tidy:
            generator.shuffle(merges)
        ids = {token: id_ for id_, token in enumerate(tokens)}
        theirs = library.Tokenizer(library.models.BPE(ids, merges))
        theirs.pre_tokenizer = library.pre_tokenizers.ByteLevel(False)
        (tmp_path / "vocab.json").write_text(json.dumps(ids))
        (tmp_path / "merges.txt").write_text("\n".join(map(" ".join, merges)))
        ours = load_tokenizer(tmp_path)
        assert isinstance(ours._backend, TiktokenBackend)
        verdicts.append(all(theirs.encode(token).tokens == [token] for token in tokens))
        assert not tidy or ours._backend.merges_as_listed == verdicts[-1]
        for text in [*tokens, *("".join(generator.choices("ab", k=12)) for _ in range(20))]:
            assert ours.encode(text) == theirs.encode(text).ids
    assert 0 < sum(verdicts) < 270


def test_an_unknown_token_for_missing_bytes_needs_no_extra(need, tmp_path):
    library = need("tokenizers")
    theirs = library.Tokenizer(library.models.BPE(unk_token="<unk>"))
    theirs.pre_tokenizer = library.pre_tokenizers.ByteLevel(False)
    trainer = library.trainers.BpeTrainer(special_tokens=["<unk>"], show_progress=False)
    theirs.train_from_iterator(LINES, trainer)
    theirs.save(str(tmp_path / "tokenizer.json"))
    ours = load_tokenizer(tmp_path)
    assert isinstance(ours._backend, TiktokenBackend)
    with pytest.warns(UserWarning, match="they become <unk>"):
        for text in random_texts(200):
            ids, offsets = ours.encode_with_offsets(text)
            expected = theirs.encode(text)
            assert (ids, list(map(tuple, offsets))) == (expected.ids, expected.offsets)


def test_added_tokens_with_any_options_are_found_as_transformers_finds_them(
    need, tiny_folder, tmp_path
):
    transformers, generator = need("transformers"), random.Random(0)
    for _ in range(40):
        theirs = transformers.AutoTokenizer.from_pretrained(tiny_folder)
        for text in generator.sample(["xy", "yz", "xyz", "<x>", "zz"], 2):
            names = ("lstrip", "rstrip", "single_word", "normalized")
            options = {name: generator.random() < 0.4 for name in names}
            theirs.add_tokens(transformers.AddedToken(text, **options))
        theirs.save_pretrained(tmp_path)
        ours = load_tokenizer(tmp_path)
        for _ in range(50):
            parts = [*"xyz _\u0301\x1c½", " ", "xy", "yz", "<x>"]
            text = "".join(generator.choices(parts, k=8))
            assert ours.encode(text) == theirs.encode(text)


def test_gpt2s_merges_are_those_that_need_no_check(real_model):
    merges = json.loads(real_model.tokenizer._files["tokenizer.json"])["model"]["merges"]
    assert hashlib.sha256("\n".join(merges).encode()).hexdigest() == vocabulary.GPT2_MERGES_SHA256
    assert vocabulary.merges_agree(merges)


def test_a_dialogue_turn_can_end_with_end_of_text(real_model):
    turn = "Hello<|endoftext|>"
    assert real_model.score(turn, allow_special=True).ids.tolist() == [15496, 50256]
    reply = real_model.tokenizer.decode(real_model.generate_ids([[15496, 50256]], 4)[0])
    assert real_model.generate(turn, 4, allow_special=True) == reply


def test_a_normalizer_that_the_class_ignores_gets_a_note_whose_advice_works(
    saved, copied, same_ids
):
    folder = copied("normalized")
    edit(folder / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    with pytest.warns(UserWarning, match="ignores the normalizer.*the path of that file"):
        same_ids(folder)
    model = GPT2.from_pretrained(folder, tokenizer=folder / "tokenizer.json")
    assert model.tokenizer.encode("THE") == load_tokenizer(saved("normalized")).encode("the")
    assert starts_with(model, 0)


@pytest.mark.parametrize("name", ["GPT2Tokenizer", "OurOwnTokenizer"])
def test_under_a_class_that_cannot_be_followed_the_file_is(saved, copied, name):
    folder = copied("unigram")
    edit(folder / "tokenizer_config.json", tokenizer_class=name)
    with pytest.warns(UserWarning, match=f"its class is {name}.*as they are written"):
        assert load_tokenizer(folder).encode("It") == load_tokenizer(saved("unigram")).encode("It")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("lower", [True, False])
def test_a_vocab_txt_is_enough(copied, same_ids, lower, newline):
    folder = copied("wordpiece")
    ids = json.loads((folder / "tokenizer.json").read_text("utf-8"))["model"]["vocab"]
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_bytes(newline.join([*sorted(ids, key=ids.get), ""]).encode())
    (folder / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": lower}))
    edit(folder / "config.json", tokenizer_class="BertTokenizer")
    same_ids(folder)
    edit(folder / "config.json", tokenizer_class=None)
    assert starts_with(GPT2.from_pretrained(folder), ids["[CLS]"])


@pytest.mark.parametrize("name", ["T5Tokenizer", None])
def test_the_advice_for_a_sentencepiece_model_works(
    need, write_checkpoint, tmp_path, monkeypatch, name
):
    sentencepiece = need("sentencepiece")
    folder = write_checkpoint(Config(200, 32, 8, 1, 1, bos_id=1, eos_id=2), tokenizer=False)
    with (folder / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(LINES), model_writer=file, vocab_size=200, minloglevel=2
        )
    if name:
        edit(folder / "tokenizer_config.json", tokenizer_class=name, extra_ids=0, bos_token="<s>")
    with pytest.warns(UserWarning, match="only the config gives the start and end"):
        model = GPT2.from_pretrained(folder)
    assert len(model.generate_ids([[5]], 3, stop_at_eos=False)[0]) == 3
    with pytest.raises(CheckpointError, match="only a SentencePiece") as refusal:
        model.generate("It was")
    monkeypatch.chdir(tmp_path)
    exec(re.search("`(.*)`", str(refusal.value))[1], {"transformers": need("transformers")})
    expected = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model")).encode("It was")
    model = GPT2.from_pretrained(folder, tokenizer="tokenizer")
    assert model.score("It was").ids.tolist() == expected


def test_a_tokenizer_far_smaller_than_its_model(write_checkpoint, tmp_path):
    meta = tmp_path / "meta.pkl"
    meta.write_bytes(pickle.dumps({"stoi": {chr(96 + id_): id_ for id_ in range(27)}}))
    large = Config(50257, 8, 4, 1, 1)
    with pytest.raises(CheckpointError, match="27 tokens and the model 50,257 ids"):
        GPT2.from_pretrained(write_checkpoint(large, tokenizer=False), tokenizer=meta)
    with pytest.warns(UserWarning, match="27 tokens and the model 55 ids"):
        GPT2.random(Config(55, 8, 4, 1, 1), tokenizer=meta)
    GPT2.random(Config(54, 8, 4, 1, 1), tokenizer=meta).generate("abc")

    beside = GPT2.from_pretrained(write_checkpoint(large))
    assert beside.score_ids([[1, 2]])[0].tokens == ["<2>"]
    with pytest.raises(CheckpointError, match="300 tokens and the model 50,257 ids"):
        beside.score("abc")
