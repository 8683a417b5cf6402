"""What goes wrong only on Windows: files in use, names, code pages, wildcards and the console."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import gptkern
from gptkern._base.files import atomic
from gptkern._base.system import system

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="is about Windows")

# In a console of its own, since Ctrl-C reaches every process that shares one.
CTRL_C_ON_A_LINE_OF_INPUT = """
import ctypes, os, threading
from gptkern._tools.main import main
console = ctypes.windll.kernel32
console.SetConsoleCtrlHandler(None, False)  # a parent may have had it ignored
threading.Thread(target=lambda: os.read(0, 1) and console.GenerateConsoleCtrlEvent(0, 0)).start()
main()
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(system, "_PAUSES", (0.01,))
    shutil.copytree(tiny_folder, "model")
    for name in ("a", "b[1]"):
        Path(f"{name}.jsonl").write_text('{"text": "The cat sat"}\n')


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("12:30.csv", "no ':'"),
        ("why?.csv", "no '?'"),
        ("con.csv", "device"),
        ("Aux/a.csv", "device"),
    ],
)
def test_an_impossible_name_is_found_before_the_model_loads(run_cli, name, cause):
    commands = [f"{one} a.jsonl --model=./absent -o" for one in ("surprisal", "corpus", "train")]
    for command in (*commands, "convert ./absent"):
        done = run_cli(*command.split(), name)
        assert done.code == 1 and "cannot write" in done.err and cause in done.err


def test_nul_takes_an_output(run_cli):
    assert run_cli("surprisal", "a.jsonl", "--column=text", "--model=model", "-o", "NUL").code == 0


def test_an_output_that_is_open_elsewhere_is_found_before_the_model_loads(run_cli):
    with open("out.csv", "w"):
        done = run_cli("surprisal", "a.jsonl", "--model=./absent", "-o", "out.csv")
    assert done.code == 1 and "open in another program" in done.err


def test_an_output_that_is_opened_meanwhile_stays_as_it_was():
    Path("out").write_bytes(b"old")
    with pytest.raises(PermissionError, match="open in another program"), atomic(Path("out")):
        held = open("out", "rb")  # noqa: SIM115
    with held:
        assert held.read() == b"old" and not list(Path().glob(".*"))


def test_a_file_that_is_held_for_a_moment_is_waited_for(monkeypatch):
    monkeypatch.setattr(system, "_PAUSES", (0.05,) * 1000)
    Path("out").write_bytes(b"old")
    with atomic(Path("out")) as file:
        file.write(b"new")
        threading.Timer(0.1, open("out", "rb").close).start()  # noqa: SIM115
    assert Path("out").read_bytes() == b"new"


def test_a_model_whose_weights_are_held_is_not_half_replaced():
    before = contents("model")
    with open("model/model.safetensors", "rb"), pytest.raises(PermissionError, match="is open in"):
        gptkern.convert("model", "model", overwrite=True)
    assert contents("model") == before


def test_no_mapping_of_ours_keeps_a_model_from_replacing_its_source():
    model, trainer = gptkern.GPT2.from_pretrained("model"), gptkern.Trainer("model")
    gptkern.convert("model", "model", overwrite=True)
    model.save("model", overwrite=True)
    trainer.save("model", overwrite=True)
    resumed = gptkern.Trainer.resume("model")
    resumed.save("model", overwrite=True)
    np.testing.assert_array_equal(gptkern.GPT2.from_pretrained("model")([1, 2]), model([1, 2]))


def test_wildcards_name_files_but_stay_in_a_text(run_cli):
    assert run_cli("corpus", "*.jsonl", "-o", "out", "--model=model").code == 0
    inputs = json.loads(Path("out/manifest.json").read_bytes())["inputs"]
    assert [one["path"] for one in inputs] == ["../a.jsonl", "../b[1].jsonl"]
    listed = run_cli("perplexity", "a.jsonl", "b[1].jsonl", "--model=model")
    assert listed.code == 0 and run_cli("perplexity", "*.json?", "--model=model") == listed
    assert run_cli("perplexity", "b[1].*", "--model=model").code == 0
    assert run_cli("generate", "*", "-n", 0, "--model=model").out == "*\n"


@pytest.mark.parametrize("name", ["subfolder", "filename", "revision"])
@pytest.mark.parametrize("path", [r"..\model", r"\model", "C:model"])
def test_backslashes_and_drives_do_not_lead_out_of_a_source(name, path):
    with pytest.raises(ValueError, match=f"{name} must be"):
        gptkern.GPT2.from_pretrained("model", **{name: path})


def test_redirected_output_is_utf_8_with_linuxs_line_ends():
    plain = {name: value for name, value in os.environ.items() if not name.startswith("PYTHONIO")}
    command = [sys.executable, "-m", "gptkern", "generate", "Łódź\n字", "-n", "0", "--model"]
    assert subprocess.check_output([*command, "model"], env=plain) == "Łódź\n字\n".encode()
    assert (
        "Łódź".encode()
        in subprocess.run([*command, "./Łódź"], stderr=subprocess.PIPE, env=plain).stderr
    )


def test_ctrl_c_at_the_console_is_a_quiet_exit():
    arguments = ["generate", "a", "-n", str(10**9), "--ignore-eos", "--model=model"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    script = [sys.executable, "-c", CTRL_C_ON_A_LINE_OF_INPUT, *arguments]
    with subprocess.Popen(script, creationflags=subprocess.CREATE_NO_WINDOW, **pipes) as process:
        try:
            process.stdout.read(10)
            _, err = process.communicate(b"\n", timeout=60)
        finally:
            process.kill()
    assert (err, process.returncode) == (b"", 130)


def test_a_second_writer_waits_for_its_turn():
    def take_turn():
        with system.turn_in(Path("MODEL").absolute()):
            order.append("second")

    order, second = [], threading.Thread(target=take_turn)
    with system.turn_in(Path("model")):
        second.start()
        second.join(0.3)
        order.append("first")
    second.join()
    assert order == ["first", "second"]
