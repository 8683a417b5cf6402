import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gptkern import CheckpointError, load_tokenizer

TRICKY = [
    "I'm sure they'll  say it's 1,024.5%!\n\n\tOK?  ",
    "naïve café 你好，世界 🙂👩‍👩‍👧 \u00a0\u3000x\r\n",
    "DON'T   ''s \x00\x1c\x85 ½٣",
]


@pytest.fixture(scope="module")
def gpt2(real_model):
    return real_model.tokenizer


@pytest.fixture
def folder(write_checkpoint, tiny_config):
    return write_checkpoint(tiny_config)


def test_gpt2_ids(gpt2):
    assert gpt2.encode("Every effort moves you") == [6109, 3626, 6100, 345]
    assert (gpt2.vocab_size, gpt2.eot_id) == (50257, 50256)


def test_end_of_text_is_plain_text_unless_allowed(gpt2):
    assert gpt2.encode("<|endoftext|>") == [27, 91, 437, 1659, 5239, 91, 29]
    assert gpt2.encode("a<|endoftext|>b", allow_special=True) == [64, 50256, 65]
    assert gpt2.decode([50256]) == "<|endoftext|>"


@pytest.mark.real_weights
def test_ids_and_offsets_are_those_of_transformers(gpt2, need):
    theirs = need("transformers").AutoTokenizer.from_pretrained("openai-community/gpt2")
    generator = random.Random(0)
    shuffled = ["".join(generator.choices("".join(TRICKY), k=60)) for _ in range(200)]
    for text in TRICKY + shuffled:
        expected = theirs(text, return_offsets_mapping=True)
        ids, offsets = gpt2.encode_with_offsets(text)
        assert ids == expected.input_ids
        assert list(map(tuple, offsets)) == expected.offset_mapping


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text())
def test_any_text_comes_back_and_its_offsets_cover_it(tiny_model, text):
    tokenizer = tiny_model.tokenizer
    ids, offsets = tokenizer.encode_with_offsets(text)
    assert ids == tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert {at for start, end in offsets for at in range(start, end)} == set(range(len(text)))
    for id_, (start, end) in zip(ids, offsets, strict=True):
        assert tokenizer.token_bytes(id_) in text[start:end].encode()


def test_part_of_a_character_shows_as_its_bytes(gpt2):
    ids = gpt2.encode("🙂")
    assert [gpt2.token_text(id_) for id_ in ids] == [r"\xf0\x9f", r"\x99\x82"]
    assert gpt2.decode(ids) == "🙂"
    assert gpt2.decode(ids[:1]) == "\ufffd"


@pytest.mark.parametrize("unit", ["a", "7", "!", "字"])
def test_a_run_of_a_million_is_encoded(gpt2, unit):
    assert gpt2.decode(gpt2.encode(unit * 10**6)) == unit * 10**6


@pytest.mark.parametrize("unit", [" ", "\n", " \t"])
def test_white_space_is_encoded_up_to_a_stated_limit(gpt2, unit):
    longest = unit * (500_000 // len(unit)) + "x"
    assert gpt2.decode(gpt2.encode(longest * 2)) == longest * 2
    with pytest.raises(ValueError, match="at most 500,000 white-space characters in a row"):
        gpt2.encode(unit * 10**6 + "x")


@pytest.mark.parametrize("id_", [-1, 300, 2**32 + 5, 2**70])
def test_decode_refuses_an_unknown_id(tiny_model, id_):
    with pytest.raises(ValueError, match=rf"ids\[1\] must be an id from 0 to 299, not {id_}"):
        tiny_model.tokenizer.decode([1, id_])


def test_what_is_no_text_is_refused(tiny_model):
    with pytest.raises(TypeError, match="text must be a string, not bytes"):
        tiny_model.tokenizer.encode(b"cat")
    with pytest.raises(ValueError, match="character 1 is the lone surrogate"):
        tiny_model.tokenizer.encode("a\udc80")


def test_ids_need_not_follow_the_order_of_merges(folder):
    text = "The cat sat on the mat and they ate"
    before = load_tokenizer(folder).encode(text)
    new_id = np.random.default_rng(0).permutation(300).tolist()
    ids = json.loads((folder / "vocab.json").read_text())
    (folder / "vocab.json").write_text(json.dumps({token: new_id[ids[token]] for token in ids}))
    assert load_tokenizer(folder).encode(text) == [new_id[id_] for id_ in before]


def test_merges_saved_on_windows_read_the_same(folder):
    before = load_tokenizer(folder).encode("The cat sat")
    merges = folder / "merges.txt"
    merges.write_bytes(b"\xef\xbb\xbf" + merges.read_bytes().replace(b"\n", b"\r\n"))
    assert load_tokenizer(folder).encode("The cat sat") == before


def test_added_tokens_encode_and_the_longest_wins(folder):
    (folder / "added_tokens.json").write_text(json.dumps({"<a>": 300, "<a><é>": 301}))
    tokenizer = load_tokenizer(folder)
    ids, offsets = tokenizer.encode_with_offsets("<a><é>!<a>")
    assert ids == [301, 0, 300]
    assert offsets.tolist() == [[0, 6], [6, 7], [7, 10]]
    assert tokenizer.decode(ids) == "<a><é>!<a>"


@pytest.mark.parametrize("prefix_space", [False, True])
def test_options_saved_by_transformers_give_its_ids(need, folder, tmp_path, prefix_space):
    transformers = need("transformers")
    theirs = transformers.AutoTokenizer.from_pretrained(folder, add_prefix_space=prefix_space)
    options = {"<l>": "lstrip", "<r>": "rstrip", "at": "single_word"}
    theirs.add_tokens([transformers.AddedToken(text, **{options[text]: True}) for text in options])
    theirs.add_special_tokens({"pad_token": "[PAD]"})
    theirs.save_pretrained(tmp_path)
    for source in (tmp_path, tmp_path / "tokenizer.json"):
        ours = load_tokenizer(source)
        for text in ["The  <l> cat <r>  sat at[PAD]on", "<r>", "é at a mat", " x", ""]:
            assert ours.encode(text) == ours.encode_with_offsets(text)[0] == theirs.encode(text)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("vocab.json", '{"a": ', "vocab.json is not valid JSON"),
        ("vocab.json", '{"a": 0, "b": 7}', "no token has the id 1"),
        ("vocab.json", "[1, 2]", "malformed"),
        ("merges.txt", "q z\n", "the merge 'q z' makes a token that is not in the vocabulary"),
        ("merges.txt", "version https://git-lfs.github.com/spec/v1\n", "merges.txt: .*Git LFS"),
        ("tokenizer.json", '{"model": {"type": "Unigram"}}', "malformed"),
    ],
)
def test_a_tokenizer_that_cannot_be_followed_is_refused(folder, name, content, message):
    (folder / name).write_text(content)
    with pytest.raises(CheckpointError, match=message):
        load_tokenizer(folder)
