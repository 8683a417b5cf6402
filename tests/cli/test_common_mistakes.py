"""What people type by mistake gets a note or an error that says what to type instead."""

import json
import pickle
import shutil
import sys
import warnings
from pathlib import Path

import pytest

from gptkern._base.printable import printable

QUOTE = '"' if sys.platform == "win32" else "'"
TURN = "Hello<|endoftext|>"


@pytest.fixture
def run(run_cli, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("story.txt").write_text("The cat sat")
    return lambda *arguments, **stdin: run_cli(*arguments, "--model", tiny_folder, **stdin)


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("score", "gptkern perplexity story.txt"),
        ("generate", "gptkern generate - < story.txt"),
        ("next", "gptkern next - < story.txt"),
    ],
)
def test_a_files_name_is_still_the_text_but_gets_a_note(run, command, advice):
    done, typed = run(command, "story.txt"), run(command, "-", stdin="story.txt")
    assert (done.code, done.out, typed.err) == (0, typed.out, "")
    assert advice in done.err


@pytest.mark.parametrize("text", ["The cat", ".", "x" * 5000, "a\0b"], ids=range(4))
def test_other_texts_get_no_note(run, text):
    assert run("score", text)[::2] == (0, "")


@pytest.mark.parametrize(
    "words", [["The cat sat"], ["The", "cat", "sat"], ["cat " * 5000]], ids=range(3)
)
def test_a_text_in_place_of_a_file_is_sent_to_score(run, words):
    done = run("perplexity", *words)
    assert (done.code, done.out) == (1, "")
    assert "`gptkern score`" in done.err and len(done.err) < 200


def test_perplexity_explains_several_arguments(run):
    Path("my story").touch()
    assert f"in quotes: {QUOTE}my story{QUOTE}" in run("perplexity", "my", "story").err


@pytest.mark.parametrize("command", ["generate", "next", "score"])
def test_a_text_without_quotes_is_a_usage_error(run, command):
    done = run(command, "The", "cat", "$sat")
    assert (done.code, done.out) == (2, "")
    assert f"put it in quotes, as in {QUOTE}The cat $sat{QUOTE}" in done.err


@pytest.mark.parametrize("command", ["generate", "next"])
def test_a_prompt_that_ends_in_a_space_gets_a_note(run, command):
    for done in (run(command, "The cat "), run(command, "-", stdin="The cat \n")):
        assert done.code == 0 and "ends in a space" in done.err
    assert run(command, "The cat\n").err == ""


@pytest.mark.parametrize("flags", ["--top-p 0.9", "--top-k 5", "--top-k 5 --top-p 0.9 --seed 1"])
def test_sampling_flags_need_a_temperature_before_any_model_loads(run_cli, flags):
    done = run_cli("generate", "a", *flags.split(), "--model", "./absent")
    named = [flag for flag in flags.split() if flag.startswith("--top")]
    assert done.code == 2 and all(flag in done.err for flag in [*named, "--temperature"])


def test_a_seed_without_a_temperature_gets_a_note(run):
    done = run("generate", "a", "--seed", 0)
    assert (done.code, done.out) == (0, run("generate", "a").out)
    assert "--seed" in done.err and "--temperature" in done.err
    assert run("generate", "a", "--seed", 0, "--temperature", 1).err == ""


@pytest.mark.parametrize("allowed", [False, True])
def test_end_of_text_is_a_token_with_the_flag_and_else_gets_a_note(run, tiny_model, allowed):
    def output(command, *more):
        done = run(command, "-", *more, *["--allow-special"] * allowed, stdin=TURN)
        assert done.code == 0 and ("--allow-special" in done.err) != allowed
        return done.out

    new = tiny_model.generate(TURN, allow_special=allowed)
    assert output("generate") == printable(f"{TURN}{new}\n", keep="\n\t")
    [best] = tiny_model.next_tokens(TURN, 1, allow_special=allowed)
    assert json.loads(output("next", "--json"))[0]["probability"] == best.probability
    score = tiny_model.score(TURN, allow_special=allowed)
    assert (score.ids[-1] == 299) == allowed
    for command in ("score", "perplexity"):
        totals = json.loads(output(command, "--json"))
        assert (totals["n_tokens"], totals["loss"]) == (len(score.ids), pytest.approx(score.loss))


@pytest.mark.parametrize(
    "command",
    ["surprisal --column=a", "pairs --good=a --bad=b", "cloze --context=a --target=b"],
)
def test_end_of_text_in_a_stimulus_gets_one_note(run, command):
    for text, n_notes in [(TURN, 1), ("Hello", 0)]:
        Path("stimuli.csv").write_text("a,b\n" + f"{text},cat\n" * 2)
        done = run(*command.split(), "stimuli.csv")
        assert (done.code, done.err.count("read as plain text")) == (0, n_notes)


def test_a_final_space_is_ordinary_to_a_model_of_characters(run):
    characters = {chr(32 + id_): id_ for id_ in range(300)}
    Path("meta.pkl").write_bytes(pickle.dumps({"stoi": characters}))
    done = run("next", "The cat ", "--tokenizer", "meta.pkl")
    assert done.code == 0 and "ends in a space" not in done.err


def test_top_k_of_0_is_answered_in_flags(run_cli):
    done = run_cli("generate", "a", "--top-k=0", "--temperature=1")
    assert done.code == 2 and "--top-k must be at least 1" in done.err and "None" not in done.err


@pytest.mark.parametrize("setting", ["ignore", "error"])
def test_pythons_settings_for_warnings_change_no_note(run, tiny_folder, setting):
    tokenizer = shutil.copytree(tiny_folder, "tokenizer")
    Path(tokenizer, "tokenizer_config.json").write_text('{"bos_token": "The"}')
    usual = run("score", "a", "--tokenizer", tokenizer)
    with warnings.catch_warnings():
        warnings.simplefilter(setting)
        assert run("score", "a", "--tokenizer", tokenizer) == usual
    assert "its start token is the tokenizer's" in usual.err
