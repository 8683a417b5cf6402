"""Four jobs. Our times are of the whole command, and PyTorch's of its steps alone."""

import csv
import json
import subprocess
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from bench.report import progress
from bench.tables import SHARE, Figure, Row
from bench.training_runs.workspace import TEMPLATE, THREADS, Workspace, command
from gptkern import GPT2

SECONDS, LOSS, ACCURACY = "{:,.1f} s", "{:.3f}", "{:.2%}"
_BOOK_EPOCHS = 5


def plan_of(folder: Path) -> Any:
    return json.loads((folder / "run.json").read_bytes())["plan"]


def last_tenth_loss(folder: Path, text: Path, context: int) -> float:
    """In windows that do not overlap."""
    model = GPT2.from_pretrained(folder, threads=THREADS)
    ids = model.tokenizer.encode(text.read_text())
    ids = ids[len(ids) * 9 // 10 :]
    # A row is one longer than the context, which holds only its inputs.
    rows = [ids[start : start + context + 1] for start in range(0, len(ids) - 1, context)]
    return -float(np.concatenate([one.logprobs for one in model.score_ids(rows)]).mean())


def characters(workspace: Workspace) -> Row:
    text = workspace.data / "tinyshakespeare.txt"
    folder, seconds = workspace.train("characters", text, "--new", "--characters")
    plan = plan_of(folder)
    theirs = plan["steps"] * median(workspace.pytorch("characters", 30, steps=300))
    return {
        "Steps": Figure(plan["steps"]),
        "Loss on the last tenth": Figure(
            last_tenth_loss(folder, text, plan["context"]), LOSS, at_most=1.90
        ),
        "The command": Figure(seconds, SECONDS),
        "As many of PyTorch's median steps": Figure(theirs, SECONDS),
        "Share of that time": Figure(seconds / theirs, SHARE, at_most=2 / 3),
    }


def spam(workspace: Workspace) -> Row:
    table, valid, test = (workspace.data / f"spam-{n}.csv" for n in ("train", "validation", "test"))
    folder, seconds = workspace.train(
        "spam", table, "--column=Text", "--label=Label", "--valid", valid
    )
    epoch = sum(workspace.pytorch("book", 3, table=table))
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


def instructions(workspace: Workspace) -> Row:
    rows = json.loads((workspace.data / "instructions.json").read_bytes())
    (table := workspace.work / "instructions.json").write_text(json.dumps(rows[:-50]))
    folder, seconds = workspace.train(
        "instructions", table, "--prompt", TEMPLATE, "--response=output", "--lora=8"
    )
    prompts = [TEMPLATE.format(**row) for row in rows[-50:]]
    answers = GPT2.from_pretrained(folder, threads=THREADS).generate(prompts, 100, details=True)
    for prompt, answer in zip(prompts[:3], answers, strict=False):
        progress(ascii(prompt + answer.text))  # not stored, since the data is not the project's
    ended = sum(answer.finish_reason == "eos" for answer in answers)
    return {
        "Of 50 held-out prompts, those that end": Figure(ended, at_least=45),
        "The command": Figure(seconds, SECONDS),
    }


def fine_tuning(workspace: Workspace) -> Row:
    text, other = workspace.data / "tinyshakespeare.txt", workspace.work / "pytorch"
    folder, seconds = workspace.train("fine-tuning", text)
    plan = plan_of(folder)
    rows = {name: plan[name] for name in ("batch", "context")}
    steps = workspace.pytorch(
        "gpt2", 2, model=workspace.model, text=text, **rows, seconds=seconds, folder=other
    )
    ours, theirs = (last_tenth_loss(one, text, plan["context"]) for one in (folder, other))
    return {
        "Loss on the last tenth": Figure(ours, LOSS, at_most=theirs),
        "PyTorch's": Figure(theirs, LOSS),
        "The command": f"{plan['steps']} steps in {seconds:.1f} s",
        "PyTorch": f"{len(steps)} steps in {sum(steps):.1f} s",
    }
