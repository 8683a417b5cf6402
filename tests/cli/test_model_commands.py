import dataclasses
import json
import os
import signal
import subprocess
import sys

import pytest

import gptkern
from gptkern._base.printable import printable


@pytest.fixture
def run(run_cli, tiny_folder):
    return lambda *arguments, **stdin: run_cli(*arguments, "--model", tiny_folder, **stdin)


def hear_ctrl_c():
    """A shell's background jobs ignore it, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "gptkern", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | environment,
        preexec_fn=None if sys.platform == "win32" else hear_ctrl_c,
    )


@pytest.mark.real_weights
def test_generate_prints_the_prompt_and_the_known_sentence(run_cli):
    sentence = " forward.\n\nThe first step is to understand the importance of your work"
    finished = run_cli("generate", "Every effort moves you", "-n", 15)
    assert finished == (0, f"Every effort moves you{sentence}\n", "")


@pytest.mark.real_weights
def test_a_stop_may_be_a_typed_newline(run_cli):
    out = run_cli("generate", "Every effort moves you", "--stop", r"\n", "--no-cache").out
    assert out == "Every effort moves you forward.\n"


def test_sampling_flags_reach_the_model(run, tiny_model):
    expected = tiny_model.generate("cat", 30, temperature=2.0, top_k=40, top_p=0.9, seed=3)
    flags = ["-n", 30, "--temperature", 2, "--top-k", 40, "--top-p", 0.9, "--seed", 3]
    assert run("generate", "cat", *flags).out == printable(f"cat{expected}\n", keep="\n\t")


@pytest.mark.parametrize("typed", ["é\ncat", "é\ncat\n", "\ufeffé\r\ncat\r\n"])
def test_standard_input_gives_the_arguments_result(run, typed):
    for command in ("generate", "next", "score"):
        assert run(command, "-", stdin=typed) == run(command, "é\ncat")


def test_next_lists_candidates_with_bars(run, tiny_model):
    candidates = tiny_model.next_tokens("cat", 3)
    listed = json.loads(run("next", "cat", "-k", 3, "--json").out)
    assert listed == [dataclasses.asdict(one) for one in candidates]
    header, *lines = run("next", "cat", "-k", 3).out.splitlines()
    assert header.split() == ["id", "token", "probability"]
    assert [int(line.split()[0]) for line in lines] == [one.id for one in candidates]
    assert lines[0].count("█") == 40 >= lines[2].count("█")


def test_score_shows_tokens_then_totals(run, tiny_model):
    score = tiny_model.score("The 字")
    lines = run("score", "The 字").out.splitlines()
    assert lines[1].split() == ['"The"', f"{score.bits[0]:.2f}", str(score.ranks[0])]
    assert lines[3].startswith(r'"\xe5"')
    assert lines[-1].split() == ["perplexity", f"{score.perplexity:.2f}"]
    result = json.loads(run("score", "The 字", "--json", "--no-bos").out)
    assert result["n_tokens"] == len(result["tokens"]) == len(score.ids) - 1
    assert result["loss"] == tiny_model.score("The 字", bos=False).loss


def test_json_has_null_for_nan(run):
    expected = {"tokens": [], "n_tokens": 0, "loss": None, "perplexity": None}
    assert json.loads(run("score", "", "--json").out) == expected


@pytest.mark.parametrize("command", ["generate", "score"])
def test_escape_codes_reach_the_terminal_as_text(run, command):
    out = run(command, "a\x1b[2J[bold]").out
    assert "\x1b" not in out and r"\x1b" in out


def test_info_describes_a_model_only_when_one_is_named(run, run_cli, tiny_config):
    machine = json.loads(run_cli("info", "--json").out)
    assert machine.pop("processor") and machine == gptkern.info()
    model = json.loads(run("info", "--json", "--dtype", "bfloat16").out)["model"]
    assert (model["n_layers"], model["num_bytes"]) == (2, 2 * tiny_config.num_parameters)
    assert f"{tiny_config.num_parameters:,}" in run("info").out


def test_convert_overwrites_only_when_told(run_cli, tiny_folder, tmp_path):
    assert "empty string" in run_cli("convert", tiny_folder, "").err
    assert run_cli("convert", tiny_folder, tmp_path).code == 0
    assert "--overwrite" in run_cli("convert", tiny_folder, tmp_path).err
    assert run_cli("convert", tiny_folder, tmp_path, "--overwrite").code == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["generate"], "PROMPT"),
        (["generate", "a", "-n", "many"], "not a valid integer"),
        (["generate", "a", "--top-k", 5], "set a temperature"),
        (["generate", "a", "--dtype", "int4"], "int4"),
        (["generate", "a\udcff"], "wrong encoding"),
        (["score", "a", "--stride", 99], "stride must be from 1 to 32"),
        (["score", "-"], "standard input is not UTF-8"),
        (["next", "a", "--threads", 0], "threads"),
        (["next", "a", "--tokenizer", "./absent\n\x1b"], "no such file or folder"),
        (["next", "a", "--tokenizer", ""], "not an empty string"),
        (["score", "-5 degrees"], 'goes after "--"'),
        (["gnerate"], "No such command"),
    ],
)
def test_an_error_is_one_line(run, arguments, cause):
    code, out, err = run(*arguments, stdin=b"\xff")
    assert code != 0 and out == ""
    assert err.startswith("gptkern: error: ") and cause in err
    assert err.count("\n") == 1 and "\x1b" not in err


def test_no_arguments_show_the_commands(run_cli):
    assert "generate" in run_cli().out
    assert gptkern.__version__ in run_cli("--version").out


def test_a_closed_pipe_is_a_quiet_exit(tiny_folder):
    with start("generate", "a", "-n", 10**5, "--ignore-eos", "--model", tiny_folder) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a device that is always full")
def test_a_full_disk_is_one_line():
    command, buffered = [sys.executable, "-m", "gptkern", "info"], {"PYTHONUNBUFFERED": ""}
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            command, stdout=full, stderr=subprocess.PIPE, env=os.environ | buffered
        )
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh")
@pytest.mark.parametrize(("closing", "name"), [(">&-", "output"), ("<&-", "input")])
def test_a_closed_stream_is_named(tiny_folder, closing, name):
    command = [sys.executable, "-m", "gptkern", "perplexity", "-", "--model", tiny_folder]
    done = subprocess.run(["sh", "-c", f'"$@" {closing}', "sh", *command], capture_output=True)
    assert done.returncode == 1
    assert done.stderr == f"gptkern: error: standard {name} is closed\n".encode()


@pytest.mark.skipif(sys.platform == "win32", reason="test_on_windows.py has its Ctrl-C")
def test_ctrl_c_is_a_quiet_exit(tiny_folder):
    with start("generate", "a", "-n", 10**9, "--ignore-eos", "--model", tiny_folder) as process:
        process.stdout.read(10)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate()
    assert (err, process.returncode) == (b"", 130)


def test_a_failed_import_is_one_line():
    command = [sys.executable, "-c", "import _gptkern_command; _gptkern_command.main()"]
    environment = os.environ | {"GPTKERN_ISA": "mmx"}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert finished.returncode == 1
    assert finished.stderr.count("\n") == 1 and "GPTKERN_ISA" in finished.stderr


def test_an_ascii_terminal_gets_escapes(tiny_folder):
    with start("next", "é", "-k", 300, "--model", tiny_folder, PYTHONIOENCODING="ascii") as process:
        out, err = process.communicate()
    assert err == b"" and b"#" * 40 in out and rb'"\xe9"' in out


def test_an_option_before_the_command_is_told_where_to_go(run_cli):
    assert "after the command" in run_cli("--model", "x", "generate", "a").err
