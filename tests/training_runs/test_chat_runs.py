"""Training on conversations, and the template that is saved for `chat`."""

import csv
import json
from pathlib import Path

import pytest

import gptkern
from gptkern import GPT2

EOT = "<|endoftext|>"
CRIES = {"cat": "meow", "dog": "woof", "hen": "cluck"}
TRAIN = "train chats.jsonl -o out --model model --steps 1 --valid none"


def said(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def write(*rows, name="chats.jsonl"):
    rows = [row if isinstance(row, dict) else {"messages": row} for row in rows]
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def with_template(template):
    Path("model/chat_template.jinja").write_text(template)


@pytest.fixture
def shown(fed, tiny_model):
    """Each row that was fed, as its text and the text of its targets that count."""
    decode = tiny_model.tokenizer.decode
    return lambda: sorted((decode(row), decode([t for t in ids if t >= 0])) for row, ids in fed)


def test_only_the_replies_and_their_ends_count(cli, shown):
    with_template("{% for m in messages %}{{ m.role[0] }}: {{ m.content }}{{ eos_token }}\n"
                  "{% endfor %}{{ 'a:' if add_generation_prompt }}")  # fmt: skip
    write([{"role": "system", "content": "S"}, *said("a", "cat", "b", "mat", "unheard")])
    cli(TRAIN)
    text = f"s: S{EOT}\nu: a{EOT}\na: cat{EOT}\nu: b{EOT}\na: mat"
    assert shown() == [(text, f" cat{EOT} mat{EOT}")]
    assert (
        Path("out/chat_template.jinja").read_text() == Path("model/chat_template.jinja").read_text()
    )


def test_where_a_template_ends_no_reply_the_model_learns_end_of_text(cli, shown):
    with_template("{% for m in messages %}{{ m.role[0] }}: {{ m.content }}\n\n{% endfor %}"
                  "{{ 'a:' if add_generation_prompt }}")  # fmt: skip
    write(said("a", "cat", "b", "mat"))
    cli(TRAIN)
    assert shown() == [("u: a\n\na: cat\n\nu: b\n\na: mat", f" cat{EOT} mat{EOT}")]


def test_every_layout_gives_the_same_rows(cli, shown):
    asked = [("a", "", "b"), ("c", "d", " e")]
    chats = [said("a", "b"), said("c\n\nd", " e")]
    names = {"user": "human", "assistant": "gpt"}
    shared = [[{"from": names[t["role"]], "value": t["content"]} for t in c] for c in chats]
    parts = [[t | {"content": [{"type": "text", "text": t["content"]}]} for t in c] for c in chats]
    write(*chats, name="1.jsonl")
    write(*({"conversations": turns, "id": 1} for turns in shared), name="2.jsonl")
    for name, keys in ("3", "instruction input output"), ("4", "instruction context response"):
        write(*(dict(zip(keys.split(), row, strict=True)) for row in asked), name=f"{name}.jsonl")
    write(*parts, name="5.jsonl")
    with open("6.csv", "w", newline="") as file:
        csv.writer(file).writerows([["messages"], *([json.dumps(turns)] for turns in chats)])
    for file in Path().glob("?.*"):
        cli(f"train {file} -o {file.stem} --model model --steps 1 --valid none")
    wanted = [("User:\na\nAssistant:\nb", f"b{EOT}"), ("User:\nc\n\nd\nAssistant:\n e", f" e{EOT}")]
    assert shown() == sorted(wanted * 6)
    assert len({path.read_bytes() for path in Path().glob("?/model.safetensors")}) == 1


def test_a_column_of_texts_wins(cli):
    write({"messages": said("a", "b"), "text": "The cat sat on the mat."})
    err = cli(TRAIN).err
    assert "window" in err and "'text' is trained as plain text" in err
    assert not Path("out/chat_template.jinja").exists()


def test_any_column_of_turns_can_be_named(cli, shown):
    write({"chosen": said("a", "b"), "messages": said("a", "c"), "text": "d"})
    cli(TRAIN, "--column=chosen")
    assert shown() == [("User:\na\nAssistant:\nb", f"b{EOT}")]


def test_a_reply_of_no_weight_is_only_context(cli, shown):
    with_template("{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}")
    turns = zip(said(*"abcdef"), [None, 0, None, 1.0, None, 0.0], strict=True)
    write([turn | {"weight": weight} for turn, weight in turns])
    cli(TRAIN)
    assert shown() == [(EOT.join("abcd"), f"d{EOT}")]


def test_an_instruction_keeps_its_history_and_both_inputs(cli, shown):
    with_template("{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}")
    row = {"instruction": "c", "input": "", "context": "d", "output": "e"}
    write(row | {"history": [["a", "b"]]}, row | {"input": "f"})
    cli(TRAIN)
    assert shown() == [
        (f"a{EOT}b{EOT}c\n\nd{EOT}e", f"b{EOT}e{EOT}"),
        (f"c\n\nf\n\nd{EOT}e", f"e{EOT}"),
    ]


def test_a_history_of_another_form_is_refused(refused):
    write({"instruction": "a", "output": "b", "history": ["c", "d"]})
    assert "row 1: 'history' is no list of pairs" in refused(TRAIN)


def test_a_long_conversation_loses_its_oldest_turns(cli, shown):
    with_template("{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}")
    write(
        {"system": "S", "messages": said(*map(str, range(100)))},
        said("a", "b" * 40),
        said("a" * 40, "b"),
        said("a", " "),
    )
    err = cli(TRAIN).err
    kept = EOT.join(["S", *map(str, range(90, 100))])
    replies = "".join(f"{number}{EOT}" for number in range(91, 100, 2))
    assert shown() == [(kept, replies), (f"a{EOT}" + "b" * 30, "b" * 31)]
    for row, words in enumerate(["lost the oldest", "cut short", "for a prompt", "an empty"], 1):
        assert any(words in line and f"being row {row}" in line for line in err.splitlines())


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (said("a"), "row 2: 'messages' is without an assistant's turn"),
        ([*said("a", "b"), {"role": "tool", "content": "c"}], "row 2: the role of messages[2]"),
        (said("a", None), "row 2: the content of messages[1] must be a string"),
        (said("a", "\ud83d"), "row 2: text must be valid Unicode"),
        ({"messages": "Hello"}, "row 2: 'messages' is no list of turns; if it is text"),
        (said("bad", "b"), "row 2: the model's chat template fails: not that"),
        ({"messages": str(said("a", "b"))}, "row 2: 'messages' is a list, but not in JSON"),
        ([said("a")[0] | {"weight": 0.5}], "row 2: the weight of messages[0] must be 0 or 1"),
    ],
    ids=range(8),
)
def test_a_bad_row_is_named(refused, row, words):
    with_template("{% for m in messages %}{{ raise_exception('not that') if m.content == 'bad' }}"
                  "{{ m.content }}{{ eos_token }}{% endfor %}")  # fmt: skip
    write(said("a", "b"), row)
    assert f"chats.jsonl, {words}" in refused(TRAIN)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{{ messages.__class__ }}", "outside its sandbox"),
        ("{{ messages[0].content }}", "leaves out the assistant's turns"),
        ("{{ messages[-1].content }}", "rewrites earlier turns"),
    ],
)
def test_a_template_that_cannot_train(refused, template, words):
    with_template(template)
    write(said("a", "b"))
    assert words in refused(TRAIN)


def test_conversations_do_not_mix_with_texts(refused):
    write(said("a", "b"))
    assert "chats.jsonl holds conversations and story.txt does not" in refused(TRAIN, "story.txt")


@pytest.mark.parametrize("tokens", [{"characters": True}, {"vocab_size": 280}])
def test_a_new_model_learns_to_reply_and_to_end(need, tokens):
    need("tokenizers")
    write(*(said(animal, cry) for animal, cry in CRIES.items()))
    shape = {"layers": 1, "width": 32, "context": 32, "steps": 80, "valid": "none"}
    gptkern.train("chats.jsonl", "out", new=True, threads=1, **shape, **tokens)
    model = GPT2.from_pretrained("out", threads=1)
    assert {animal: model.chat(said(animal)) for animal in CRIES} == CRIES
    theirs = need("transformers").AutoTokenizer.from_pretrained("out")
    messages = [{"role": "system", "content": "cat"}, *said("dog", "woof", "hen")]
    wanted = theirs.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
    assert model.chat_ids(messages) == wanted["input_ids"]


def test_a_stopped_adapter_goes_on_with_its_template():
    write(*(said(animal, cry) for animal, cry in CRIES.items()))
    options = {"model": "model", "lora": 2, "steps": 4, "valid": "none", "threads": 1}
    gptkern.train("chats.jsonl", "whole", **options)
    with pytest.raises(ZeroDivisionError):
        gptkern.train("chats.jsonl", "out", callback=lambda line: 1 / (line["step"] - 2), **options)
    gptkern.train("chats.jsonl", "out", **options)
    for name in "adapter_model.safetensors", "chat_template.jinja":
        assert Path("out", name).read_bytes() == Path("whole", name).read_bytes()
    assert GPT2.from_pretrained("out").tokenizer.chat_template


@pytest.mark.parametrize(
    "prompt", ["Q: {animal} A:", "{animal}", "{animal}\n", "{{'$\"\\😀 {animal}={animal}  "]
)
def test_a_prompt_with_one_field_becomes_the_template(fed, prompt):
    options = {"model": "model", "response": "cry", "steps": 1, "batch": 20, "valid": "none"}
    gptkern.train("cries.json", "out", prompt=prompt, **options)
    model = GPT2.from_pretrained("out")
    asked = model.chat_ids(said("cat"))
    inputs, targets = next(row for row in fed if row[0][: len(asked)] == asked)
    assert targets.count(-100) == len(asked) - 1
    assert model.chat_ids(said("cat", "meow", "cat")) == [*inputs, *model.end_ids, *asked]


def test_other_prompts_leave_the_template_alone(cli):
    write({"a": "cat", "b": "dog", "c": "hen"})
    cli(TRAIN, "--prompt={a} {b}", "--response=c")
    assert not Path("out/chat_template.jinja").exists()
    with_template("own")
    assert "keeps its own" in cli(TRAIN, "--prompt={a}", "--response=c", "--overwrite").err
    assert Path("out/chat_template.jinja").read_text() == "own"
