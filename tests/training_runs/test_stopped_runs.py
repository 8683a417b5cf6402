"""However a run is stopped, the same command ends with the bits of an undisturbed one."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gptkern
from gptkern import GPT2, Trainer
from gptkern._base.lock import locked
from gptkern._tools.train.validation import has_turned
from gptkern._training import state_files

STORY = "train story.txt --model model --steps 12 --batch 2 --dropout 0.1 --json"
IN_PYTHON = {"model": "model", "steps": 12, "batch": 2, "dropout": 0.1, "threads": 1}


@pytest.fixture(autouse=True)
def hearing_ctrl_c():
    """A shell starts a job in the background with SIGINT ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def outcome(folder):
    """All that is in a finished run's folder, but for its clock."""
    files = {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*.*")}
    files |= {f"last/{path.name}": path.read_bytes() for path in Path(folder).glob("last/[!.]*")}
    assert not list(Path(folder).glob("training_state*"))
    log = [json.loads(line) | {"seconds": 0} for line in files.pop("log.jsonl").splitlines()]
    return files, log


def at_step(step, action):
    return lambda line: action() if line["step"] == step else None


class Stop(Exception):
    pass


def stop():
    raise Stop


def stop_after(step, **options):
    with pytest.raises(Stop):
        gptkern.train("story.txt", "out", callback=at_step(step, stop), **IN_PYTHON | options)


@pytest.mark.parametrize(
    "command",
    [
        STORY,
        f"{STORY} --lora 2",
        f"{STORY} --valid none",
        f"{STORY} --keep-weights last",
        "train moods.csv --column line --label mood --model model --steps 12 --last-blocks 1",
        "train cries.json --prompt {animal} --response cry --new --characters --width 8 --steps 12",
    ],
    ids=["text", "lora", "no validation", "last weights", "classes", "new responses"],
)
def test_ctrl_c_saves_and_the_same_command_goes_on(cli, fed, monkeypatch, command):
    whole, rows, step = cli(f"{command} -o whole"), fed.copy(), Trainer.step

    def interrupted(self, *batch, **options):
        if self.steps in (0, 5, 11):  # before any validation, just before one, and the last
            signal.raise_signal(signal.SIGINT)
        return step(self, *batch, **options)

    monkeypatch.setattr(Trainer, "step", interrupted)
    for steps in (1, 6, 12):
        assert f"stopped after step {steps};" in cli(f"{command} -o out", code=130).err
        assert Trainer.resume("out").steps == steps and GPT2.from_pretrained("out")
    done = cli(f"{command} -o out")
    assert "resuming after step 12" in done.err and done.out == whole.out
    assert fed == 2 * rows and outcome("out") == outcome("whole")


@pytest.mark.parametrize("has_state", [True, False])
@pytest.mark.parametrize(("least", "dtype"), [(1, "int8"), (0, "float32")])
def test_a_run_keeps_its_type_on_another_processor(cli, monkeypatch, least, dtype, has_state):
    monkeypatch.setattr("gptkern._engine.integer_training_width", lambda: least)
    cli(f"{STORY} -o whole")
    stop_after(5 * has_state)
    monkeypatch.setattr("gptkern._engine.integer_training_width", lambda: 1 - least)
    assert ["type", dtype] in map(str.split, cli(f"{STORY} -o out").err.splitlines())
    assert outcome("out") == outcome("whole")


# Learning a story by heart only does harm to these characters.
TURNING = "train story.txt --model model --valid valid.txt --lr 0.01 --batch 4 --json"


def test_a_run_that_ends_early_ends_there_wherever_it_was_stopped(cli, monkeypatch, log_of):
    Path("valid.txt").write_text("QZX!?")
    whole, evaluate = cli(f"{TURNING} -o whole"), Trainer.evaluate
    steps, losses = json.loads(whole.out)["steps"], log_of("whole", "valid_loss")
    planned = json.loads(Path("whole/run.json").read_text())["plan"]["steps"]
    assert steps == max(losses) == max(log_of("whole", "lr")) < planned
    assert f"ended early, after step {steps} of {planned}" in whole.err

    def interrupted(self, *batch):
        if self.steps:
            signal.raise_signal(signal.SIGINT)
        return evaluate(self, *batch)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "evaluate", interrupted)
        for step in [*losses][1:]:
            assert f"stopped after step {step};" in cli(f"{TURNING} -o out", code=130).err
    assert cli(f"{TURNING} -o out").out == whole.out and outcome("out") == outcome("whole")


@pytest.mark.parametrize("wish", ["--epochs 2", "--steps 20", "--keep-weights last", "stored"])
def test_a_length_or_last_weights_that_were_asked_for_are_reached(cli, log_of, wish):
    Path("valid.txt").write_text("QZX!?")
    if wish == "stored":  # by a release whose runs never ended early
        stop_after(1, valid="valid.txt", lr=0.01, batch=4, steps=None, dropout=0.0)
        record, wish = json.loads(Path("out/run.json").read_text()), ""
        del record["plan"]["ends_early"]
        Path("out/run.json").write_text(json.dumps(record))
    steps = json.loads(cli(f"{TURNING} -o out {wish}").out)["steps"]
    assert steps == json.loads(Path("out/run.json").read_text())["plan"]["steps"]
    losses = [*log_of("out", "valid_loss").values()][1:]
    assert any(has_turned(losses[:count]) for count in range(len(losses) * 2 // 3, len(losses)))


@pytest.mark.parametrize(
    ("losses", "turned"),
    [
        ([3.4, 3.42, 3.5], True),
        ([3.6, 3.4, 3.5, 3.45, 3.46, 3.47], True),
        ([3.4, 3.9], False),
        ([3.5, 3.4, 3.9], False),
        ([3.4, 3.9, 3.8], False),
        ([3.4, 3.41, 3.42], False),
    ],
)
def test_one_rise_or_small_ones_are_no_turn(losses, turned):
    assert has_turned(losses) == turned


def test_a_second_ctrl_c_does_not_wait():
    def twice():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        gptkern.train("story.txt", "out", callback=at_step(2, twice), **IN_PYTHON)
    assert not Path("out/training_state.json").exists()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


# The signal comes a random while after a step. However slow the machine, the run gets that far, and
# however quick, no more than three steps further.
KILLED = f"""
import os, sys, threading, gptkern
step, delay, number = map(float, sys.argv[1:])
timer = threading.Timer(delay, os.kill, (os.getpid(), int(number)))

def watch(line):
    if "lr" in line and line["step"] == step:
        timer.start()
    if line["step"] == step + 3:
        timer.join()

gptkern.train("story.txt", "out", callback=watch, save_every=0, **{IN_PYTHON | {"steps": 30}})
"""


def test_kills_at_random_moments(cli):
    """With a save after every step, most kills come during one."""
    command, generator = f"{STORY} --steps 30", random.Random(0)
    cli(f"{command} -o whole")
    kill = 9  # on Windows, os.kill ends a process at once with any number, as its status
    numbers = [kill, kill if sys.platform == "win32" else signal.SIGTERM, *[kill] * 4]
    for step, number in zip(range(2, 30, 4), numbers, strict=False):
        arguments = map(str, (step, generator.uniform(0, 0.03), int(number)))
        assert abs(subprocess.run([sys.executable, "-c", KILLED, *arguments]).returncode) == number
        least = step if number == signal.SIGTERM else step - 1
        assert least <= Trainer.resume("out").steps <= step + 3
    assert "resuming after step 2" in cli(f"{command} -o out").err
    assert outcome("out") == outcome("whole")
    assert {path.name for path in Path("out").glob(".*")} <= {".lock"}


def test_a_kill_before_each_rename(cli, monkeypatch):
    """A copy of the folder is what a kill at that moment would have left."""
    command, copies, replace = f"{STORY} --steps 2 --lora 1", [], Path.replace

    def copying(self, target):
        if self != target:  # which is how Windows is asked whether a file is in use
            unlocked = shutil.ignore_patterns(".lock")
            copies.append(shutil.copytree("whole", f"copy-{len(copies)}", ignore=unlocked))
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying)
        cli(f"{command} -o whole --save-every 0")
    assert len(copies) > 20
    for copy in copies:
        cli(f"{command} -o {copy}")
        assert outcome(copy) == outcome("whole")
        assert {path.name for path in Path(copy).glob(".*")} <= {".lock"}


@pytest.mark.parametrize("room", [100, 100_000], ids=["log", "weights"])
def test_a_full_disk_names_the_file_and_leaves_the_last_save(cli, room):
    resource = pytest.importorskip("resource", reason="only POSIX can cap the size of files")
    cli(f"{STORY} -o whole")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = at_step(5, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1])))
    try:
        with pytest.raises(OSError, match="cannot write out/"):
            gptkern.train("story.txt", "out", callback=fill, save_every=0, **IN_PYTHON)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Trainer.resume("out").steps == 4
    cli(f"{STORY} -o out")
    assert outcome("out") == outcome("whole")


def test_a_callback_that_loses_its_connection_costs_no_steps():
    def send():
        raise ConnectionError

    with pytest.raises(ConnectionError):
        gptkern.train("story.txt", "out", callback=at_step(2, send), **IN_PYTHON)
    assert Trainer.resume("out").steps == 2


def test_a_token_file_that_goes_missing_costs_no_steps():
    np.arange(300, dtype="<u2").tofile("ids.bin")
    with pytest.raises(FileNotFoundError):
        gptkern.train("ids.bin", "out", callback=at_step(2, Path("ids.bin").unlink), **IN_PYTHON)
    assert Trainer.resume("out").steps == 2


def test_a_token_file_that_is_rewritten_is_an_error_and_costs_no_steps(cli):
    ids, command = np.arange(300, dtype="<u2"), STORY.replace("story.txt", "ids.bin")
    ids.tofile("ids.bin")
    os.utime("ids.bin", (0, 0))  # some file systems' clocks tick only every two seconds
    cli(f"{command} -o whole")
    rewrite = at_step(2, lambda: ids[::-1].tofile("ids.bin"))
    with pytest.raises(ValueError, match=r"ids\.bin has changed"):
        gptkern.train("ids.bin", "out", callback=rewrite, **IN_PYTHON)
    ids.tofile("ids.bin")
    assert "resuming after step 2" in cli(f"{command} -o out").err
    assert outcome("out") == outcome("whole")


def test_a_loss_that_is_not_finite_keeps_the_last_good_state(cli, log_of):
    error = cli(f"{STORY} -o out --lr 1e30 --steps 100", code=1).err.splitlines()[-1]
    assert "a loss of nan" in error and "unexpected" not in error
    trainer = Trainer.resume("out")
    assert trainer.steps == max(log_of("out", "train_loss")) < 100
    assert all(np.isfinite(tensor).all() for tensor in trainer.weights().values())


def test_a_finished_run_is_only_reported(cli, fed):
    first, before = cli(f"{STORY} -o out"), outcome("out")
    fed.clear()
    again = cli(f"{STORY} -o out")
    assert again.out == first.out and "finished already" in again.err
    assert not fed and outcome("out") == before


@pytest.mark.parametrize(("more", "name"), [("", "model"), ("--lora 2", "adapter_model")])
def test_a_finished_run_without_its_weights_is_an_error(cli, refused, more, name):
    cli(f"{STORY} -o out {more}")
    Path(f"out/{name}.safetensors").unlink()
    assert f"its {name}.safetensors is gone" in refused(f"{STORY} -o out {more}")


@pytest.mark.parametrize(
    "lost", [["model.safetensors"], ["model.safetensors", state_files.MANIFEST]]
)
def test_a_stopped_run_whose_best_weights_are_gone_ends_with_those_that_it_reports(cli, lost):
    Path("valid.txt").write_text("QZX!?")  # on which training only does harm
    options = {"valid": "valid.txt", "lr": 0.03}

    def stop_at_the_end(line):
        if line["step"] == 12 and "valid_loss" in line:
            stop()

    with pytest.raises(Stop):
        gptkern.train("story.txt", "out", callback=stop_at_the_end, **IN_PYTHON | options)
    for name in lost:
        Path("out", name).unlink()
    done = cli(f"{STORY} -o out --valid valid.txt --lr 0.03")
    assert ("is gone" in done.err) == (state_files.MANIFEST not in lost)
    kept = GPT2.from_pretrained("out").score("QZX!?<|endoftext|>", allow_special=True)
    assert kept.loss == pytest.approx(json.loads(done.out)["valid_loss"], rel=1e-5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("--steps 13", "--steps was 12 and is now 13"),
        ("--lora 2", "--lora was not given and is now 2"),
        ("--seed 1", "--seed was not given and is now 1"),
        ("--dtype bfloat16", "--dtype was not given"),
        ("--valid story.txt", "its files were story.txt"),
        ("--activation gelu", "another model"),
    ],
)
def test_a_resume_with_other_options_is_refused(refused, change, cause):
    stop_after(2)
    assert cause in refused(f"{STORY} -o out {change}")


def test_a_resume_with_other_data_or_weights_is_refused(
    refused, write_checkpoint, make_weights, tiny_config
):
    stop_after(2)
    other = write_checkpoint(tiny_config, make_weights(tiny_config, seed=1))
    assert "another model" in refused(f"{STORY} -o out --model {other}")
    Path("story.txt").write_text(Path("story.txt").read_text().replace("cat", "cot", 1))
    assert "story.txt does not give the tokens" in refused(f"{STORY} -o out")


def test_the_data_the_base_and_the_run_may_move(cli):
    whole = cli(f"{STORY} --lora 2 -o whole")
    stop_after(2, lora=2)
    for old, new in [("story.txt", "moved.txt"), ("model", "base"), ("out", "moved")]:
        os.rename(old, new)
    done = cli(f"{STORY.replace('story.txt', 'moved.txt')} --lora 2 --model base -o moved")
    assert "resuming after step 2" in done.err and done.out == whole.out


def test_a_project_whose_best_adapter_was_saved_before_it_moved_opens(cli, monkeypatch):
    Path("valid.txt").write_text("QZX!?")  # on which training only does harm
    monkeypatch.chdir(shutil.copytree(".", "project", ignore=shutil.ignore_patterns("project")))
    stop_after(11, lora=2, valid="valid.txt", lr=0.03)
    monkeypatch.chdir("..")
    monkeypatch.chdir(shutil.move("project", "moved project"))
    result = json.loads(cli(f"{STORY} --lora 2 --valid valid.txt --lr 0.03 -o out").out)
    kept = GPT2.from_pretrained("out").score("QZX!?<|endoftext|>", allow_special=True)
    assert result["best_step"] < 11 and kept.loss == pytest.approx(result["valid_loss"], rel=1e-5)


def test_a_second_job_on_the_folder_is_refused(refused):
    stop_after(2)
    with locked(Path("out")):
        assert "another job is running in out" in refused(f"{STORY} -o out")


@pytest.mark.parametrize(
    "name", ["model.safetensors", "adapter_config.json", "log.jsonl", "run.json"]
)
def test_a_folder_that_holds_a_model_or_another_programs_files_is_refused(refused, name):
    Path("out").mkdir()
    Path("out", name).write_text("{}")
    assert "another folder" in refused(f"{STORY} -o out")


def test_too_little_memory_is_an_error_before_the_first_step(cli, fed, monkeypatch):
    needed = Trainer("model", threads=1).num_bytes
    for limit, advice in [(needed - 1, "--lora 8), in "), (needed, "--lora or --last-blocks")]:
        with monkeypatch.context() as patch:
            patch.setattr("gptkern._base.system.system.memory_limits", lambda limit=limit: [limit])
            error = cli(f"{STORY} -o out", code=1).err
        assert " MB in float32, but" in error and advice in error and not fed
    cli(f"{STORY} -o out --lora 8")
