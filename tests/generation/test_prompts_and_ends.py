"""What a prompt gains at its start, what is said of it, and the ids at which a text ends."""

import dataclasses
import json
import shutil
import warnings

import numpy as np
import pytest

from gptkern import GPT2

PROMPTED = {
    "generate": lambda model, text, **options: model.generate([text, text + text], 1, **options),
    "stream": lambda model, text, **options: list(model.stream(text, 1, **options)),
    "next_tokens": lambda model, text, **options: model.next_tokens(text, **options),
    "session": lambda model, text, **options: model.session(text, **options).generate(1),
    "feed": lambda model, text, **options: model.session([1]).feed(text, **options),
}
READ = {
    "score": lambda model, text, **options: model.score([text, text], **options),
    "embed": lambda model, text, **options: model.embed([text, text], **options),
    "loglikelihood": lambda model, text, **options: model.loglikelihood([(text, " a")], **options),
}


def notes_of(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments, **options)
    return [str(one.message) for one in caught]


@pytest.mark.parametrize("call", PROMPTED)
def test_a_final_space_gets_one_note(call, tiny_model):
    (message,) = notes_of(PROMPTED[call], tiny_model, "The cat ")
    assert "ends in a space" in message
    assert notes_of(PROMPTED[call], tiny_model, "The cat") == []


@pytest.mark.parametrize("call", PROMPTED | READ)
def test_end_of_text_as_plain_text_gets_one_note(call, tiny_model):
    call = (PROMPTED | READ)[call]
    (message,) = notes_of(call, tiny_model, "a<|endoftext|>")
    assert "<|endoftext|> was read as plain text; with allow_special=True" in message
    assert notes_of(call, tiny_model, "a<|endoftext|>", allow_special=True) == []


def test_a_classifier_gives_that_note_too(write_checkpoint, tiny_config):
    model = GPT2.from_pretrained(write_checkpoint(dataclasses.replace(tiny_config, n_classes=2)))
    (message,) = notes_of(model.classify, "a<|endoftext|>")
    assert "was read as plain text" in message
    assert notes_of(model.classify, "a<|endoftext|>", allow_special=True) == []


def test_equal_prompts_with_one_seed_get_a_note_that_names_n(tiny_model):
    with pytest.warns(UserWarning, match="n=3"):
        texts = tiny_model.generate(["The"] * 3, 5, temperature=1, seed=1)
    assert texts == [tiny_model.generate("The", 5, temperature=1, seed=1)] * 3
    assert len(notes_of(tiny_model.generate_ids, [[1], [2], [1]], temperature=1, seed=1)) == 1
    for options in ({"seed": 1}, {"temperature": 1}, {"temperature": 1, "seed": [1, 1]}):
        assert notes_of(tiny_model.generate, ["The"] * 2, 1, **options) == []
    assert notes_of(tiny_model.generate, ["The", "a"], 1, temperature=1, seed=1) == []


@pytest.fixture(scope="module")
def starting(tiny_folder, tmp_path_factory):
    folder = shutil.copytree(tiny_folder, tmp_path_factory.mktemp("starting") / "model")
    (folder / "tokenizer_config.json").write_text('{"add_bos_token": true}')
    return folder


def test_every_route_reads_the_tokenizers_start_token(starting, tiny_model, run_cli):
    model, marked = GPT2.from_pretrained(starting), "<|endoftext|>The"
    expected = tiny_model.generate(marked, 8, allow_special=True, details=True)
    assert expected.text != tiny_model.generate("The", 8)
    assert model.generate("The", 8) == "".join(model.stream("The", 8)) == expected.text
    assert model.generate(marked, 8, allow_special=True) == expected.text
    late = model.session("")
    late.feed("The")
    assert late.generate(8) == model.session("The").generate(8) == expected.text
    assert model.next_tokens("The") == tiny_model.next_tokens(marked, allow_special=True)
    pairs = [(marked, " cat"), ("", "The")]
    assert model.loglikelihood([("The", " cat"), ("", "The")]) == tiny_model.loglikelihood(
        pairs, allow_special=True
    )
    (vectors,) = tiny_model.embed(marked, pool=None, allow_special=True)
    np.testing.assert_array_equal(model.embed("The", pool=None)[0], vectors[1:])
    for words in (["The"], ["--interactive"]):
        done = run_cli("generate", *words, "-n", 8, "--json", "--model", starting, stdin="The\n")
        assert (json.loads(done.out)["ids"], done.err) == (expected.ids, "")


def test_the_start_token_gives_transformers_text(need, starting):
    transformers = need("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(starting)
    theirs = transformers.GPT2LMHeadModel.from_pretrained(starting)
    ids = theirs.generate(**tokenizer("The", return_tensors="pt"), max_new_tokens=8)[0, -8:]
    assert GPT2.from_pretrained(starting).generate("The", 8, details=True).ids == ids.tolist()


ENDS = [2, 5, 6]
PROMPTS = [[first, second] for first in (0, 1, 3) for second in (0, 1, 3, 4)]


@pytest.fixture(scope="module")
def ending(write_checkpoint, tiny_config):
    config = dataclasses.replace(tiny_config, vocab_size=11, bos_id=2, eos_id=2)
    folder = write_checkpoint(config, tokenizer=False)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ENDS}))
    return folder


@pytest.mark.parametrize("draft", ["0", "1"])
def test_a_text_ends_at_every_listed_id(draft, ending, device, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", draft)
    model = GPT2.from_pretrained(ending, device=device)
    options = {"temperature": 3, "seed": 0}
    endless = model.generate_ids(PROMPTS, 25, stop_at_eos=False, **options)
    places = [next(at for at, id_ in enumerate(row) if id_ in ENDS) for row in endless]
    assert {row[at] for row, at in zip(endless, places, strict=True)} == set(ENDS)
    for prompt, row, at in zip(PROMPTS, endless, places, strict=True):
        assert model.generate_ids([prompt], 25, **options) == [row[:at]]
    for row in model.generate_ids(PROMPTS, 6, min_new_tokens=6, **options):
        assert len(row) == 6 and not set(row) & set(ENDS)


@pytest.mark.parametrize("options", [{}, {"min_new_tokens": 3}, {"length_penalty": 3.0}], ids=str)
def test_beams_end_at_every_listed_id_as_in_transformers(need, ending, options):
    theirs = need("transformers").GPT2LMHeadModel.from_pretrained(ending)
    options = options | {"num_beams": 2, "max_new_tokens": 8}
    bias = dict.fromkeys(ENDS, 1.5)  # so that the ends often crowd out all else
    found = GPT2.from_pretrained(ending).generate_ids(PROMPTS, logit_bias=bias, **options)
    for prompt, ours in zip(PROMPTS, found, strict=True):
        row = theirs.generate(
            need("torch").tensor([prompt]),
            sequence_bias=[[[id_], value] for id_, value in bias.items()],
            **options,
        )
        assert ours == [id_ for id_ in row[0, 2:].tolist() if id_ not in ENDS]


def test_a_conversation_goes_on_from_the_id_that_ended_a_reply(tiny_folder, tmp_path, run_cli):
    folder, plain = (
        shutil.copytree(tiny_folder, tmp_path / "model"),
        GPT2.from_pretrained(tiny_folder),
    )
    first = plain.tokenizer.encode("The")
    (end,) = plain.generate_ids([first], 1)[0]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [299, end]}))
    done = run_cli(
        "generate", "--interactive", "-n", 4, "--json", "--model", folder, stdin="The\n a\n"
    )
    replies = [json.loads(line) for line in done.out.splitlines()]
    assert (replies[0]["ids"], replies[0]["finish_reason"]) == ([], "eos")
    row = [*first, end, *plain.tokenizer.encode(" a")]
    expected = GPT2.from_pretrained(folder).generate_ids([row], 4, details=True)[0]
    assert expected.ids and replies[1] == dataclasses.asdict(expected)
