"""Every use of text, with every kind of tokenizer, against transformers."""

import json
import math
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from tokenizer_kinds import FOUR_KINDS, KINDS, PROSE, edit, random_texts

import gptkern
from gptkern import GPT2
from gptkern._checkpoints.loading import open_checkpoint
from gptkern._checkpoints.text_rule import TextRule
from gptkern._inference import long_texts
from gptkern._inference.classifier_rows import ClassifierRows
from gptkern._inference.codec import TextCodec
from gptkern._inference.loaded import parts
from gptkern._inference.scoring import perplexity
from gptkern._text.tiktoken_backend import TiktokenBackend

pytestmark = pytest.mark.filterwarnings(
    "ignore:the tokenizer has no token", "ignore:the tokenizer asks for"
)
SAMPLED = {"max_new_tokens": 25, "temperature": 1.5, "stop_at_eos": False}


def plain(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


def start_of(tokenizer):
    ids = tokenizer.bos_token_id, tokenizer.cls_token_id, tokenizer.eos_token_id
    return next(id_ for id_ in ids if id_ is not None)


@pytest.mark.parametrize("kind", KINDS)
def test_ids_offsets_and_decoded_text_are_those_of_transformers(saved, their_tokenizer, kind):
    ours, theirs = gptkern.load_tokenizer(saved(kind)), their_tokenizer(saved(kind))
    assert ours.vocab_size == len(theirs)
    assert isinstance(ours._backend, TiktokenBackend) == (
        kind in ("byte-level", "prefixed", "Roberta")
    )
    for text in ["", " ", *random_texts(300)]:
        expected = theirs(text, add_special_tokens=False, return_offsets_mapping=True)
        ids, offsets = ours.encode_with_offsets(text)
        assert ids == ours.encode(text) == expected.input_ids
        assert ours.decode(ids) == theirs.decode(ids)
        if kind not in ("Roberta", "prefixed"):  # these trim the spaces off their spans
            assert list(map(tuple, offsets)) == expected.offset_mapping
    assert pickle.loads(pickle.dumps(ours)).encode("The end") == plain(theirs, "The end")


def as_prompt(tokenizer, text):
    """With what transformers adds before a text, but not after it."""
    ids = tokenizer.encode(text)
    return ids[: ids.index(plain(tokenizer, text)[0])] + plain(tokenizer, text)


@pytest.mark.parametrize("kind", FOUR_KINDS)
def test_scores_and_next_tokens_are_those_of_transformers(saved, their_tokenizer, need, kind):
    torch, tokenizer = need("torch"), their_tokenizer(saved(kind))
    theirs = need("transformers").GPT2LMHeadModel.from_pretrained(saved(kind))
    model = GPT2.from_pretrained(saved(kind))
    for text in random_texts(20, seed=1):
        ids = torch.tensor([start_of(tokenizer), *plain(tokenizer, text)])
        logprobs = theirs(ids[None]).logits[0].log_softmax(-1).detach()
        expected = logprobs[:-1].gather(1, ids[1:, None])[:, 0]
        np.testing.assert_allclose(model.score(text).logprobs, expected, atol=1e-3)
    last = theirs(torch.tensor([as_prompt(tokenizer, "The end")])).logits[0, -1]
    assert [one.id for one in model.next_tokens("The end", 3)] == last.topk(3).indices.tolist()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "Llama"])
def test_a_continuation_reads_as_it_does_after_its_prompt(saved, their_tokenizer, kind):
    model, theirs = GPT2.from_pretrained(saved(kind)), their_tokenizer(saved(kind))
    prompt = as_prompt(theirs, "It was")
    for seed in range(15):
        new = model.generate_ids([prompt], seed=seed, **SAMPLED)[0]
        text = model.generate("It was", seed=seed, **SAMPLED)
        assert theirs.decode(prompt) + text == theirs.decode(prompt + new)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("prompt", ["It was", ""])
def test_streamed_pieces_join_to_the_generated_text(saved, kind, prompt):
    model = GPT2.from_pretrained(saved(kind))
    for seed in range(8):
        text = model.generate(prompt, seed=seed, **SAMPLED)
        assert "".join(model.stream(prompt, seed=seed, **SAMPLED)) == text
        stop = text[len(text) // 2 :][:3]
        cut = model.generate(prompt, seed=seed, stop=stop, **SAMPLED)
        assert cut == text[: text.index(stop)]
        assert "".join(model.stream(prompt, seed=seed, stop=stop, **SAMPLED)) == cut


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "Roberta"])
def test_a_special_token_is_text_unless_allowed(saved, their_tokenizer, kind):
    theirs, (_, codec) = their_tokenizer(saved(kind)), parts(GPT2.from_pretrained(saved(kind)))
    end = theirs.eos_token or theirs.sep_token
    text = f"Hello{end} it was {end}the"
    assert codec.eos_id == theirs.convert_tokens_to_ids(end)
    assert codec.start_id() == start_of(theirs)
    assert codec.encode(text, True).tolist() == plain(theirs, text)
    assert codec.eos_id not in codec.encode(text)
    assert tuple(map(codec.tokenizer.special_in, (text, "Hello"))) == (end, None)


@pytest.mark.parametrize("kind", KINDS)
def test_text_fed_after_other_text_gets_no_space_of_its_own(saved, kind):
    _, codec = parts(GPT2.from_pretrained(saved(kind)))
    apart = [*codec.encode("it was"), *codec.encode_after(" the end of it")]
    assert apart == codec.encode("it was the end of it").tolist()
    if kind not in ("wordpiece", "suffix", "unmarked"):  # to which any text begins a word
        assert codec.continuation(apart, codec.encode_after("self and all")) == "self and all"


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_text_has_the_same_ids_in_pieces(saved, monkeypatch, kind):
    _, codec = parts(GPT2.from_pretrained(saved(kind)))
    monkeypatch.setattr(long_texts, "_PIECE_CHARACTERS", 40)
    text = "".join(random_texts(60))
    assert len(list(long_texts.encode_in_pieces(codec, text, False))) > 10
    row = perplexity.encode(codec, text, bos=False)
    assert row.ids.tolist() == codec.encode(text).tolist()


def test_no_piece_ends_inside_an_added_token(write_checkpoint, monkeypatch):
    folder = write_checkpoint(gptkern.Config(301, 8, 8, 1, 1))
    (folder / "added_tokens.json").write_text('{"New York": 300}')
    monkeypatch.setattr(long_texts, "_PIECE_CHARACTERS", 9)
    _, codec = parts(GPT2.from_pretrained(folder))
    assert perplexity.encode(codec, "New York" * 9, bos=False).ids.tolist() == [300] * 9


@pytest.mark.parametrize("kind", FOUR_KINDS)
def test_bits_per_byte_count_the_texts_own_bytes(saved, run_cli, tmp_path, kind):
    text, model = "The  ﬁne CAFÉ, and\n\n你好", GPT2.from_pretrained(saved(kind))
    expected = model.score(text).bits.sum() / len(text.encode())
    done = run_cli("perplexity", "-", "--json", "--model", saved(kind), stdin=text)
    assert json.loads(done.out)["bits_per_byte"] == pytest.approx(expected, rel=1e-5)

    (tmp_path / "a.jsonl").write_text(json.dumps({"text": text}))
    run_cli("corpus", tmp_path / "a.jsonl", "-o", tmp_path / "out", "--model", saved(kind))
    row = json.loads(next((tmp_path / "out").glob("part-*")).read_text())
    assert row["bits_per_byte"] == pytest.approx(expected, rel=1e-5)


def test_only_the_bytes_of_scored_tokens_count(saved):
    _, codec = parts(GPT2.from_pretrained(saved("wordpiece")))
    assert perplexity.encode(codec, "The   of AND the", bos=True, max_tokens=2).n_bytes == 8
    assert perplexity.encode(codec, "The   of AND the", bos=False, max_tokens=3).n_bytes == 9


@pytest.mark.parametrize("kind", ["normalized", "wordpiece", "unigram", "T5", "Llama", "suffix"])
def test_word_surprisal_is_corrected_for_how_words_are_marked(saved, their_tokenizer, kind):
    model, theirs = GPT2.from_pretrained(saved(kind)), their_tokenizer(saved(kind))
    words = PROSE.split()[:9]
    tokens = theirs.convert_ids_to_tokens(range(len(theirs)))
    begins = {
        "wordpiece": lambda token: not token.startswith("##"),
        "suffix": lambda token: True,
    }.get(kind, lambda token: token[0] in "Ġ▁" or token in ("</s>", "<0x20>"))
    ids = [start_of(theirs), *plain(theirs, " ".join(words))]
    logits = model(ids).astype(np.float64)
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    boundary = np.log2(probabilities[:, list(map(begins, tokens))].sum(axis=1))
    bits = -np.log2(probabilities[np.arange(len(ids) - 1), ids[1:]])
    edges = [len(plain(theirs, " ".join(words[:count]))) for count in range(len(words) + 1)]
    found = model.word_surprisal(" ".join(words))
    for word, start, end in zip(found, edges, edges[1:], strict=False):
        assert word.n_tokens == end - start
        assert word.surprisal_uncorrected == pytest.approx(bits[start:end].sum(), abs=1e-3)
        corrected = bits[start:end].sum() - boundary[end] + boundary[start]
        assert word.surprisal == pytest.approx(corrected, abs=1e-3)


def test_without_marks_for_words_only_the_uncorrected_surprisal_is_given(saved):
    model = GPT2.from_pretrained(saved("unmarked"))
    with pytest.warns(UserWarning, match="does not mark where words begin"):
        words = model.word_surprisal("it was the end")
    assert all(math.isnan(word.surprisal) for word in words)
    total = sum(word.surprisal_uncorrected for word in words)
    assert total == pytest.approx(model.score("it was the end").bits.sum(), abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "claim"),
    [
        ("byte-level", "leading spaces"),
        ("wordpiece", "where words begin ("),
        ("unmarked", "no corr"),
    ],
)
def test_the_methods_sentence_names_the_correction_made(saved, run_cli, tmp_path, kind, claim):
    (tmp_path / "a.csv").write_text("sentence\nit was the end\n")
    done = run_cli("surprisal", tmp_path / "a.csv", "--methods", "--model", saved(kind))
    assert done.code == 0 and claim in done.err


def test_a_word_that_the_normalizer_removes_has_no_surprisal(saved):
    model = GPT2.from_pretrained(saved("wordpiece"))
    with pytest.warns(UserWarning, match="leaves nothing of some words"):
        first, gone, last, end = model.word_surprisal("it \u200b was \u200b")
    assert [first, last] == model.word_surprisal("it was")
    assert gone.n_tokens == 0 and math.isnan(gone.surprisal) and math.isnan(end.surprisal)


@pytest.mark.parametrize(
    ("kind", "fate"), [("wordpiece", r"become \[UNK\]"), ("unigram", "<unk>"), ("suffix", "left")]
)
def test_characters_without_a_token_get_a_note(saved, kind, fate):
    with pytest.warns(UserWarning, match=f"no token for some characters.*{fate}"):
        GPT2.from_pretrained(saved(kind)).score("the ☃")


@pytest.mark.parametrize("kind", FOUR_KINDS)
def test_a_converted_model_keeps_its_tokenizer(saved, their_tokenizer, tmp_path, kind):
    folder, text = gptkern.convert(saved(kind), tmp_path), "The CAFÉ was 1,024"
    ids = GPT2.from_pretrained(folder).score(text).ids.tolist()
    assert ids == plain(their_tokenizer(folder), text) == plain(their_tokenizer(saved(kind)), text)


def test_only_text_in_another_kind_needs_the_extra(saved, monkeypatch):
    other, usual = saved("wordpiece"), saved("byte-level")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert GPT2.from_pretrained(usual).generate("It", 3)
    model = GPT2.from_pretrained(other)
    assert model.generate_ids([[]], 3) == model.generate_ids([[2]], 3)  # [CLS]
    assert model.score_ids([[5, 6]])[0].tokens == ["<6>"]
    with pytest.raises(ImportError, match=r"gptkern\[tokenizers\]"):
        model.generate("It")
    monkeypatch.setitem(sys.modules, "tokenizers", SimpleNamespace(__version__="1.0.1"))
    with pytest.raises(ImportError, match=r"below version 1, not 1\.0\.1"):
        model.generate("It")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in KINDS),
        ("byte-level", {"add_bos_token": True}),
        ("unigram", {"bos_token": None, "cls_token": "<s>"}),
    ],
    ids=str,
)
def test_a_text_gets_the_tokens_that_transformers_adds(copied, their_tokenizer, kind, settings):
    folder = copied(kind)
    edit(folder / "tokenizer_config.json", **settings)
    theirs = their_tokenizer(folder)
    model = open_checkpoint(folder)
    assert TextCodec(model).encode_prompt("It").tolist() == as_prompt(theirs, "It")
    rows, text = ClassifierRows(model, TextRule(5)), "It was the end of the day"
    assert rows.encode(text)[0].tolist() == theirs.encode(text, truncation=True, max_length=5)


@pytest.mark.parametrize("kind", [*FOUR_KINDS, "suffix"])
def test_a_session_holds_the_text_that_it_gave_when_a_stop_cuts_a_token(saved, kind):
    model = GPT2.from_pretrained(saved(kind))
    codec = parts(model)[1]
    prompt = codec.encode_prompt("It was")
    # The vocabulary may lack the characters of a special token's name.
    bans = {token.id: -math.inf for token in codec.backend.added.values()}
    for seed in range(30):
        options = {"seed": seed, "logit_bias": bans, **SAMPLED}
        whole = model.generate("It was", **options)
        stop = whole[6:9]
        expected = whole.partition(stop)[0]
        assert model.generate("It was", stop=stop, **options) == expected
        session = model.session(prompt)
        assert session.generate(stop=stop, **options) == expected
        held = codec.continuation(prompt, session.ids[len(prompt) :])
        assert held.rstrip() == expected.rstrip()  # WordPiece has no token for a space


@pytest.mark.parametrize(("kind", "count"), [("wordpiece", 1), ("split", 1), ("unigram", 2)])
def test_only_the_variants_that_differ_are_held(saved, kind, count):
    model = GPT2.from_pretrained(saved(kind))
    model.session("It was").feed("ted the end")
    assert len(model.tokenizer._backend._variants) == count
