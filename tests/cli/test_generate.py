"""The flags of `gptkern generate` give what the options of the same names give in Python."""

import io
import json
import math
import sys
from dataclasses import asdict

import pytest

from gptkern._base.printable import printable
from gptkern._tools.cli.commands import interactive
from gptkern._tools.main import main

EOS = 299
SAMPLED = {"temperature": 1.0, "seed": 3}
LETTERS = dict.fromkeys(range(64, 90), 20.0)  # so that replies are whole characters


@pytest.fixture
def run(run_cli, tiny_folder):
    return lambda *words, **stdin: run_cli("generate", *words, "--model", tiny_folder, **stdin)


def flags(options):
    for name, value in options.items():
        flag = "--samples" if name == "n" else f"--{name.replace('_', '-')}"
        values = [f"{k}={v}" for k, v in value.items()] if name == "logit_bias" else [value]
        yield from (f"{flag}={one}" for one in values)


def shown(*texts):
    return "".join(printable(text, keep="\n\t") + "\n" for text in texts)


@pytest.mark.parametrize(
    ("option", "others"),
    [
        ({"min_p": 0.5}, SAMPLED),
        ({"repetition_penalty": 1.5}, {}),
        ({"no_repeat_ngram_size": 1}, {}),
        ({"min_new_tokens": 4}, {"logit_bias": {EOS: 50}}),
        ({"logit_bias": {70: 3.5, 71: -math.inf}}, {}),
        ({"num_beams": 3}, {}),
        ({"length_penalty": -2.0}, {"num_beams": 3, "logit_bias": {EOS: 3}}),
        ({"keep": 4}, {}),
    ],
    ids=lambda options: "-".join(options),
)
def test_each_flag_reaches_the_model(run, tiny_model, option, others):
    expected = tiny_model.generate("cat", details=True, **option, **others)
    assert expected.text != tiny_model.generate("cat", **others)
    assert run("cat", *flags(option | others)) == (0, shown(f"cat{expected.text}"), "")
    assert json.loads(run("cat", "--json", *flags(option | others)).out) == asdict(expected)
    assert run("--interactive", *flags(option | others), stdin="cat").out == shown(expected.text)


@pytest.mark.parametrize("options", [SAMPLED | {"n": 3}, {"n": 2, "num_beams": 3}, {"n": 1}])
def test_samples_are_a_list_or_texts_between_rules(run, tiny_model, options):
    expected = tiny_model.generate("cat", details=True, **options)
    assert json.loads(run("cat", "--json", *flags(options)).out) == list(map(asdict, expected))
    texts = run("cat", *flags(options)).out.split("-" * 20 + "\n")
    assert texts == [shown(f"cat{one.text}") for one in expected]


@pytest.mark.parametrize(
    "words",
    [
        "--min-p 0.1",
        "--min-p 2",
        "--min-p nan",
        "--min-new-tokens -1",
        "--repetition-penalty 0",
        "--repetition-penalty inf",
        "--no-repeat-ngram-size -1",
        "--logit-bias 5",
        "--logit-bias cat=1",
        "--logit-bias -1=1",
        "--logit-bias 5=inf",
        "--logit-bias 5=nan",
        "--logit-bias 5=1 --logit-bias 5=2",
        "--num-beams 0",
        "--num-beams 2 --temperature 1",
        "--num-beams 2 --stop x",
        "--num-beams 2 --ignore-eos",
        "--num-beams 2 --samples 3",
        "--length-penalty 2",
        "--samples 0",
        "--samples 2",
        "--samples 1 --interactive",
        "--keep 0",
    ],
)
def test_a_wrong_flag_is_named_before_any_model_loads(run_cli, words):
    done = run_cli("generate", "a", *words.split(), "--model", "./absent")
    assert (done.code, done.out) == (2, "")
    assert all(word in done.err for word in words.split() if word.startswith("--"))


@pytest.mark.parametrize("words", [[], ["-", "--interactive"]])
def test_a_prompt_is_needed_but_for_interactive_which_takes_standard_input(run_cli, words):
    done = run_cli("generate", *words, "--model", "./absent")
    assert done.code == 2 and "PROMPT" in done.err and "--interactive" in done.err


@pytest.mark.parametrize(("flag", "value"), [("--keep", 33), ("--logit-bias", "300=1")])
def test_a_flag_beyond_the_model_is_named(run, flag, value):
    done = run("a", flag, value)
    assert (done.code, done.out) == (2, "") and flag in done.err


@pytest.mark.parametrize("options", [{}, SAMPLED, {"num_beams": 2}], ids=range(3))
@pytest.mark.parametrize("typed", ["cat\n\n saté\n", "\ufeffcat\r\n\r\n saté"], ids=range(2))
def test_interactive_continues_one_session(run, tiny_model, typed, options):
    options = options | {"max_new_tokens": 12, "logit_bias": LETTERS}
    session, replies = tiny_model.session("The"), []
    for line in ("cat", "", " saté"):
        session.feed(line)
        replies.append(session.generate(details=True, **options))
    words = ["The", "--interactive", *flags(options)]
    assert run(*words, stdin=typed) == (0, shown(*(reply.text for reply in replies)), "")
    lines = run(*words, "--json", stdin=typed).out.splitlines()
    assert list(map(json.loads, lines)) == list(map(asdict, replies))


@pytest.mark.parametrize("more", [[], ["--json"], ["--stop", "never"]], ids=range(3))
def test_a_reply_that_ends_at_end_of_text_is_followed_by_it(run, tiny_model, more):
    options = {"min_new_tokens": 6, "logit_bias": LETTERS | {EOS: 50}, **SAMPLED}
    ids, replies = [], []
    for turn in ("The cat", "sat"):
        ids += [*tiny_model.tokenizer.encode(turn), EOS]
        (reply,) = tiny_model.generate_ids([ids], **options)
        ids += [*reply, EOS]
        replies.append(tiny_model.tokenizer.decode(reply))
    typed = "The cat<|endoftext|>\nsat<|endoftext|>\n"
    done = run("--interactive", "--allow-special", *more, *flags(options), stdin=typed)
    lines = done.out.splitlines()
    assert [json.loads(line)["text"] if "--json" in more else line for line in lines] == replies


def test_an_empty_first_line_is_an_empty_prompt_and_no_line_is_no_work(run):
    assert run("--interactive", stdin="\n") == run("")
    assert run("cat", "--interactive") == (0, "", "")


def test_interactive_refuses_a_wrong_option_before_it_reads_a_line(run):
    done = run("--interactive", "--temperature", -1)
    assert done.code != 0 and "temperature" in done.err


def test_interactive_notes_mistakes_in_a_line(run):
    err = run("--interactive", stdin="a<|endoftext|>\ncat \n").err
    assert "--allow-special" in err and "ends in a space" in err


def test_a_bad_line_ends_a_pipe(run, monkeypatch):
    done = run("--interactive", stdin=b"cat\n\xff\ncat\n")
    assert (done.code, done.out) == (1, run("--interactive", stdin="cat").out)
    assert "not UTF-8" in done.err
    monkeypatch.setattr(interactive, "MAX_PROMPT_BYTES", 4)
    assert "longer than 4 bytes" in run("--interactive", stdin="The cat\n").err


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


@pytest.mark.parametrize("command", ["chat", "generate --interactive"])
def test_ctrl_c_stops_only_the_reply_to_a_typed_line(tiny_folder, capsys, monkeypatch, command):
    def talk(stream, status):
        pieces = []

        def write(piece):
            pieces.append(piece)
            if len(pieces) == 2:
                raise KeyboardInterrupt

        monkeypatch.setattr(interactive, "write", write)
        monkeypatch.setattr(sys, "stdin", stream(io.BytesIO(b"cat\n sat\n"), "utf-8"))
        with pytest.raises(SystemExit, match=rf"^{status}$"):
            main([*command.split(), "-n", "8", "--ignore-eos", "--model", str(tiny_folder)])
        assert "left out" not in capsys.readouterr().err
        return pieces

    piped, typed = talk(io.TextIOWrapper, 130), talk(Terminal, 0)
    assert piped == [*piped[:2], "\n"] == typed[:3]
    assert len(typed) > 4 and typed[-1] == "\n"


def test_a_terminal_gets_markers_and_outlives_a_bad_line(run, tiny_folder, capsys, monkeypatch):
    expected = run("--interactive", stdin="cat\n sat\n").out
    errors = Terminal(io.BytesIO(), "utf-8")
    monkeypatch.setattr(sys, "stdin", Terminal(io.BytesIO(b"cat\n\xff\n sat\n"), "utf-8"))
    monkeypatch.setattr(sys, "stderr", errors)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["generate", "--interactive", "--model", str(tiny_folder)])
    assert capsys.readouterr().out == expected
    said = errors.buffer.getvalue().decode()
    assert said.count("> ") == 4 and "left out" in said
