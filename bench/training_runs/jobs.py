"""Four jobs. Our times are of the whole command, and PyTorch's of its steps alone."""

import csv
import json
import subprocess
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from bench.report import SHARE, Figure, Row
from bench.training_runs.setting import TEMPLATE, THREADS, Setting, command
from gptkern import GPT2
from gptkern._training_runs import record

SECONDS, LOSS, ACCURACY = "{:,.1f} s", "{:.3f}", "{:.2%}"
_BOOK_EPOCHS = 5


def plan_of(folder: Path) -> Any:
    return json.loads((folder / record.NAME).read_bytes())["plan"]


def last_tenth_loss(folder: Path, text: Path, context: int) -> float:
    """In windows that do not overlap."""
    model = GPT2.from_pretrained(folder, threads=THREADS)
    ids = model.tokenizer.encode(text.read_text())
    ids = ids[len(ids) * 9 // 10 :]
    # A row is one longer than the context, which holds only its inputs.
    rows = [ids[start : start + context + 1] for start in range(0, len(ids) - 1, context)]
    return -float(np.concatenate([one.logprobs for one in model.score_ids(rows)]).mean())


def characters(setting: Setting) -> Row:
    text = setting.data / "tinyshakespeare.txt"
    folder, seconds = setting.train("characters", text, "--new", "--characters")
    plan = plan_of(folder)
    theirs = plan["steps"] * median(setting.pytorch("characters", 30, steps=300))
    return {
        "Steps": Figure(plan["steps"]),
        "Loss on the last tenth": Figure(
            last_tenth_loss(folder, text, plan["context"]), LOSS, at_most=1.90
        ),
        "The command": Figure(seconds, SECONDS),
        "As many of PyTorch's median steps": Figure(theirs, SECONDS),
        "Share of that time": Figure(seconds / theirs, SHARE, at_most=2 / 3),
    }


def spam(setting: Setting) -> Row:
    table, valid, test = (setting.data / f"spam-{n}.csv" for n in ("train", "validation", "test"))
    folder, seconds = setting.train(
        "spam", table, "--column=Text", "--label=Label", "--valid", valid
    )
    epoch = sum(setting.pytorch("book", 3, table=table))
    theirs = _BOOK_EPOCHS * epoch
    rows = json.loads(
        subprocess.check_output(command("classify", test, "--model", folder, "--json"))
    )
    with table.open(newline="") as file:
        seen = {row["Text"] for row in csv.DictReader(file)}
    unseen = [row for row in rows if row["Text"] not in seen]

    def accuracy(some: list[dict[str, Any]]) -> float:
        """Rounded as the book's is."""
        return round(float(np.mean([row["predicted"] == row["Label"] for row in some])), 4)

    return {
        f"Accuracy on {len(rows)} test texts": Figure(accuracy(rows), ACCURACY, at_least=0.9567),
        f"On the {len(unseen)} that training lacks": Figure(accuracy(unseen), ACCURACY),
        "The command": Figure(seconds, SECONDS),
        "One of the book's five epochs": Figure(epoch, SECONDS),
        "Share of the time of five": Figure(seconds / theirs, SHARE, at_most=1 / 5),
    }


def instructions(setting: Setting) -> Row:
    rows = json.loads((setting.data / "instructions.json").read_bytes())
    (table := setting.work / "instructions.json").write_text(json.dumps(rows[:-50]))
    folder, seconds = setting.train(
        "instructions", table, "--prompt", TEMPLATE, "--response=output", "--lora=8"
    )
    prompts = [TEMPLATE.format(**row) for row in rows[-50:]]
    answers = GPT2.from_pretrained(folder, threads=THREADS).generate(prompts, 100, details=True)
    ended = sum(answer.finish_reason == "eos" for answer in answers)
    return {
        "Of 50 held-out prompts, those that end": Figure(ended, at_least=45),
        "The command": Figure(seconds, SECONDS),
        **{prompt: one.text for prompt, one in zip(prompts[:3], answers, strict=False)},
    }


def fine_tuning(setting: Setting) -> Row:
    text, other = setting.data / "tinyshakespeare.txt", setting.work / "pytorch"
    folder, seconds = setting.train("fine-tuning", text)
    plan = plan_of(folder)
    rows = {name: plan[name] for name in ("batch", "context")}
    steps = setting.pytorch(
        "gpt2", 2, model=setting.model, text=text, **rows, seconds=seconds, folder=other
    )
    ours, theirs = (last_tenth_loss(one, text, plan["context"]) for one in (folder, other))
    return {
        "Loss on the last tenth": Figure(ours, LOSS, at_most=theirs),
        "PyTorch's": Figure(theirs, LOSS),
        "The command": f"{plan['steps']} steps in {seconds:.1f} s",
        "PyTorch": f"{len(steps)} steps in {sum(steps):.1f} s",
    }
