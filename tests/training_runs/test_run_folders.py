"""Which weights a run's folder holds, what it never holds, and what --overwrite removes."""

import json
import shutil
from pathlib import Path

import pytest

import gptkern
from gptkern import GPT2, Trainer

STORY = "train story.txt --model model -o out --steps 2"
# Training only does harm on this text, so the best weights are not the last.
HARMED = "train story.txt --valid valid.txt --model model --lr 0.03 --batch 8 --json"


@pytest.fixture(autouse=True)
def valid(workplace):
    Path("valid.txt").write_text("QZX!?")


def loss_of(folder):
    loss = GPT2.from_pretrained(folder).score("QZX!?<|endoftext|>", allow_special=True).loss
    return pytest.approx(loss, rel=1e-5)


def names(folder):
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("[!.]*")}


@pytest.mark.parametrize("length", ["--steps 12", "--epochs 2 --lora 2"])
def test_the_weights_after_a_length_that_was_named_are_kept_too(cli, log_of, length):
    done = cli(f"{HARMED} {length} -o out")
    result, losses = json.loads(done.out), log_of("out", "valid_loss")
    assert losses[result["best_step"]] == loss_of("out") != losses[result["steps"]]
    assert losses[result["steps"]] == loss_of("out/last")
    assert f"are in {Path('out/last')}" in done.err


def test_keep_weights_last(cli, log_of):
    result = json.loads(cli(f"{HARMED} --steps 12 --keep-weights last -o out").out)
    assert result["valid_loss"] == log_of("out", "valid_loss")[12] == loss_of("out")
    assert result["best_step"] == 12 and not Path("out/last").exists()


def test_a_run_of_the_default_length_keeps_only_its_best(cli):
    done = cli(f"{HARMED} -o out")
    result = json.loads(done.out)
    assert f"the weights of step {result['best_step']} were kept" in done.err
    assert result["best_step"] < result["steps"] and not Path("out/last").exists()


@pytest.mark.parametrize("more", ["", "--overwrite"])
def test_a_model_of_the_users_in_last_is_not_replaced(refused, more):
    shutil.copytree("model", "out/last")
    assert "is not this run's" in refused(f"{STORY} {more}")


@pytest.mark.parametrize("kind", [{}, {"lora": 2}, {"label": "mood", "lora": 2}, {"new": True}])
def test_the_folder_holds_no_text_and_no_absolute_path(tmp_path, kind):
    rows = [f"{'xy'[n % 2]},SECRET {n},HIDDEN\n" for n in range(20)]
    (table := tmp_path / "table.csv").write_text("mood,text,reply\n" + "".join(rows))
    task = {} if "label" in kind else {"prompt": "{text}:", "response": "reply"}
    source = {"tokenizer" if "new" in kind else "model": tmp_path / "model"}
    options, lines = {"steps": 4, "threads": 1, **kind, **task, **source}, []

    def stop(line):
        lines.append(line)
        if line["step"] == 3:
            raise InterruptedError

    def leaks():
        words = (b"SECRET", b"HIDDEN", tmp_path.name.encode())
        files = filter(Path.is_file, Path("out").rglob("*"))
        return [path for path in files if any(word in path.read_bytes() for word in words)]

    with pytest.raises(InterruptedError):
        gptkern.train(table, tmp_path / "out", callback=stop, **options)
    assert not leaks()
    gptkern.train(table, tmp_path / "out", **options)
    assert not leaks()
    assert any("SECRET" in line.get("sample", "") for line in lines) == bool(task)


@pytest.mark.parametrize("earlier", ["run", "damaged state", "adapter", "model"])
def test_overwrite_leaves_a_fresh_run_and_the_users_files(cli, refused, earlier):
    cli(STORY.replace("out", "fresh"))
    if earlier == "model":
        shutil.copytree("model", "out")
    elif earlier == "damaged state":
        Trainer("model").save("out")
        Path("out/training_state.json").write_text("{")
    else:
        cli(f"{HARMED} --steps 12 -o out" + " --lora 2 --lr 0.3" * (earlier == "adapter"))
        assert Path("out/last").exists()
    Path("out/notes.txt").write_text("mine")
    assert "--overwrite" in refused(STORY)
    cli(f"{STORY} --overwrite")
    assert names("out") == names("fresh") | {"notes.txt"}
    for name in ("model.safetensors", "run.json"):
        assert Path("out", name).read_bytes() == Path("fresh", name).read_bytes()


def test_overwrite_trains_a_finished_run_again(fed):
    for _ in range(2):
        gptkern.train("story.txt", "out", model="model", steps=1, batch=1, overwrite=True)
    assert len(fed) == 2


@pytest.mark.parametrize("name", ["config.json", "vocab.txt", "log.jsonl", "run.json"])
def test_overwrite_leaves_another_programs_file(refused, name):
    Path("out").mkdir()
    Path("out", name).write_text("{}")
    assert name in refused(f"{STORY} --overwrite")


@pytest.mark.parametrize(
    "reads",
    [
        "story.txt --model out",
        "story.txt --model out/last",
        "story.txt --model out/model.safetensors",
        "story.txt --model adapter",
        "story.txt --new --tokenizer out",
        "out/log.jsonl --format text --model model",
    ],
)
def test_overwrite_leaves_what_the_run_reads(cli, refused, reads):
    cli(f"{HARMED} --steps 12 -o out")
    Trainer("out", lora=gptkern.LoRA(1, 1)).save("adapter")
    assert "which this run reads" in refused(f"train {reads} -o out --overwrite")


def test_overwrite_removes_nothing_if_the_new_run_cannot_start(cli, refused):
    cli(STORY)
    assert "absent.txt" in refused(f"{STORY} absent.txt --overwrite")
