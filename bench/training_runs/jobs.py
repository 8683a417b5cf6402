"""The jobs. Our times are of the whole command, and PyTorch's of its steps alone."""

import csv
import json
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import gptkern
from bench import targets
from bench.report import progress
from bench.tables import SHARE, Figure, Row
from bench.timing import take_turns
from bench.training_runs.workspace import TEMPLATE, THREADS, Run, Workspace, command
from bench.worker import THIS_PYTHON
from gptkern import GPT2

SECONDS, LOSS, ACCURACY = "{:,.1f} s", "{:.3f}", "{:.2%}"
_BOOK_EPOCHS, _HELD_OUT_PROMPTS = 5, 50


def arguments(workspace: Workspace, job: str) -> list[object]:
    """Those of `gptkern train`, of which the first is the data."""
    data = workspace.data
    if job == "instructions":
        rows = json.loads((data / "instructions.json").read_bytes())[:-_HELD_OUT_PROMPTS]
        (table := workspace.work / "instructions.json").write_text(json.dumps(rows))
        return [table, "--prompt", TEMPLATE, "--response=output", "--lora=8"]
    labels = "--column=Text", "--label=Label", "--valid", data / "spam-validation.csv"
    return {
        "verdict": [data / "the-verdict.txt"],
        "fine-tuning": [data / "tinyshakespeare.txt"],
        "characters": [data / "tinyshakespeare.txt", "--new", "--characters"],
        "spam": [data / "spam-train.csv", *labels],
    }[job]


def _train(workspace: Workspace, job: str) -> tuple[Run, Row]:
    """Our run, with its median time, and what is said of every job."""
    words = arguments(workspace, job)

    def turn(side: str, python: Sequence[str], number: int) -> Run:
        return workspace.train(f"{job}-{side}-{number}", *words, python=python)

    pythons = {"this": THIS_PYTHON, "baseline": workspace.baseline}
    turns = {side: partial(turn, side, python) for side, python in pythons.items() if python}
    found = take_turns(turns, rounds=workspace.rounds, warm_up=False).rounds
    runs = {s: r[0]._replace(seconds=median(run.seconds for run in r)) for s, r in found.items()}
    ours, row = runs["this"], {}
    for side, run in runs.items():
        whose = "" if run is ours else " (baseline)"
        most = targets.RUN_RESULT[job] if (job, side) == ("verdict", "this") else None
        row |= {
            f"Type{whose}": run.dtype,
            f"Steps{whose}": Figure(run.result["steps"]),
            f"Validation loss{whose}": Figure(run.result["valid_loss"], LOSS, at_most=most),
            f"The command{whose}": Figure(run.seconds, SECONDS),
            f"Peak MB{whose}": Figure(run.megabytes),
        }
    if theirs := runs.get("baseline"):
        most = targets.share_of_baseline(job, gptkern.info()["isa"])
        share, more = ours.seconds / theirs.seconds, ours.megabytes - theirs.megabytes
        row["Share of the baseline's time"] = Figure(share, SHARE, at_most=most)
        row["MB above the baseline"] = Figure(more, at_most=targets.MEGABYTES_ABOVE_BASELINE)
    return ours, row


def last_tenth_loss(folder: Path, text: Path, context: int) -> float:
    """In windows that do not overlap."""
    model = GPT2.from_pretrained(folder, threads=THREADS)
    ids = model.tokenizer.encode(text.read_text())
    ids = ids[len(ids) * 9 // 10 :]
    # A row is one longer than the context, which holds only its inputs.
    rows = [ids[start : start + context + 1] for start in range(0, len(ids) - 1, context)]
    return -float(np.concatenate([one.logprobs for one in model.score_ids(rows)]).mean())


def verdict(workspace: Workspace) -> Row:
    return _train(workspace, "verdict")[1]


def characters(workspace: Workspace) -> Row:
    run, row = _train(workspace, "characters")
    loss = last_tenth_loss(run.folder, workspace.data / "tinyshakespeare.txt", run.plan["context"])
    row["Loss on the last tenth"] = Figure(loss, LOSS, at_most=targets.RUN_RESULT["characters"])
    if workspace.with_pytorch:
        theirs = run.result["steps"] * median(workspace.pytorch("characters", 30, steps=300))
        row["As many of PyTorch's median steps"] = Figure(theirs, SECONDS)
        row["Share of that time"] = Figure(run.seconds / theirs, SHARE, at_most=2 / 3)
    return row


def spam(workspace: Workspace) -> Row:
    table, test = (workspace.data / f"spam-{part}.csv" for part in ("train", "test"))
    run, figures = _train(workspace, "spam")
    rows = json.loads(
        subprocess.check_output(command("classify", test, "--model", run.folder, "--json"))
    )
    with table.open(newline="") as file:
        seen = {row["Text"] for row in csv.DictReader(file)}
    unseen = [row for row in rows if row["Text"] not in seen]

    def accuracy(some: list[dict[str, Any]]) -> float:
        """Rounded as the book's is."""
        return round(float(np.mean([row["predicted"] == row["Label"] for row in some])), 4)

    least = targets.RUN_RESULT["spam"]
    figures[f"Accuracy on {len(rows)} test texts"] = Figure(accuracy(rows), ACCURACY, least)
    figures[f"On the {len(unseen)} that training lacks"] = Figure(accuracy(unseen), ACCURACY)
    if workspace.with_pytorch:
        epoch = sum(workspace.pytorch("book", 3, table=table))
        share = run.seconds / (_BOOK_EPOCHS * epoch)
        figures["One of the book's five epochs"] = Figure(epoch, SECONDS)
        figures["Share of the time of five"] = Figure(share, SHARE, at_most=1 / 5)
    return figures


def instructions(workspace: Workspace) -> Row:
    rows = json.loads((workspace.data / "instructions.json").read_bytes())
    run, figures = _train(workspace, "instructions")
    prompts = [TEMPLATE.format(**row) for row in rows[-_HELD_OUT_PROMPTS:]]
    answers = GPT2.from_pretrained(run.folder, threads=THREADS).generate(prompts, 100, details=True)
    for prompt, answer in zip(prompts[:3], answers, strict=False):
        progress(ascii(prompt + answer.text))  # not stored, since the data is not the project's
    ended = sum(answer.finish_reason == "eos" for answer in answers)
    return figures | {"Of 50 held-out prompts, those that end": Figure(ended, at_least=45)}


def fine_tuning(workspace: Workspace) -> Row:
    text, other = workspace.data / "tinyshakespeare.txt", workspace.work / "pytorch"
    run, row = _train(workspace, "fine-tuning")
    ours = last_tenth_loss(run.folder, text, run.plan["context"])
    row["Loss on the last tenth"] = Figure(ours, LOSS, at_most=targets.RUN_RESULT["fine-tuning"])
    if workspace.with_pytorch:
        rows = {name: run.plan[name] for name in ("batch", "context")}
        steps = workspace.pytorch(
            "gpt2", 2, model=workspace.model, text=text, **rows, seconds=run.seconds, folder=other
        )
        row["PyTorch's"] = Figure(last_tenth_loss(other, text, run.plan["context"]), LOSS, ours)
        row["PyTorch"] = f"{len(steps)} steps in {sum(steps):.1f} s"
    return row
