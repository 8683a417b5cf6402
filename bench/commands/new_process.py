"""What a new process costs: its peak private memory, and the wait for its first token."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import click

from bench import options, targets
from bench.harness import TRANSFORMERS, Harness, subcommand
from bench.memory import PeakMemory
from bench.random_checkpoint import write_checkpoint
from bench.tables import RATIO, SECONDS, SHARE, Figure, Row
from bench.timing import Contestant
from bench.worker import NO_TELEMETRY, THIS_PYTHON
from gptkern import Config

SCORED_TOKENS = 3000
XL = Config(emb_dim=1600, n_heads=25, n_layers=48, qkv_bias=True, tie_weights=True)

# Programs of their own, since a worker's imports would count too.
_LOAD = """
import json, sys
from gptkern import GPT2
model = GPT2.from_pretrained(sys.argv[1], dtype=sys.argv[2], threads=int(sys.argv[3]))
"""
_SCORE = _LOAD + "model.score(model.tokenizer.decode(json.loads(sys.argv[4])))"
_GENERATE = _LOAD + "model.generate('Every effort moves you', 128, stop_at_eos=False)"
_GENERATE_IDS = _LOAD + "model.generate_ids([range(16)], 100, stop_at_eos=False)"
_FIRST_TOKEN = {
    "gptkern": _LOAD + "print(ascii(model.generate('Every effort moves you', 1)), flush=True)",
    "transformers": """
import sys, torch
from transformers import AutoTokenizer, GPT2LMHeadModel
torch.set_num_threads(int(sys.argv[3]))
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = GPT2LMHeadModel.from_pretrained(sys.argv[1], dtype=getattr(torch, sys.argv[2]))
ids = model.generate(**tokenizer('Every effort moves you', return_tensors='pt'), max_new_tokens=1)
print(ascii(tokenizer.decode(ids[0, -1])), flush=True)
""",
}


def _start(python: Sequence[str], program: str, *arguments: object) -> subprocess.Popen[bytes]:
    environment = os.environ | NO_TELEMETRY | {"TRANSFORMERS_VERBOSITY": "error"}
    environment |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    # Compiling its sources on every start would cost the larger library far more.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [*python, "-c", program, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, **pipes)


def _check(process: subprocess.Popen[bytes]) -> None:
    if process.wait():
        raise click.ClickException(f"the measured process ended with status {process.returncode}")


def peak_megabytes(program: str, *arguments: object) -> float:
    if sys.platform != "linux":
        raise click.ClickException("only Linux reports a process's private memory")
    with _start(THIS_PYTHON, program, *arguments) as process:
        peak = PeakMemory(process.pid)
        _check(process)
    return peak.stop()


@subcommand(options.dtypes, options.model, options.text)
def memory(harness: Harness) -> None:
    """Peak memory of a new process that scores, and of one that generates."""
    ids, rows = json.dumps(list(islice(cycle(harness.ids), SCORED_TOKENS))), []
    for dtype in harness.dtypes:
        arguments, most = (harness.model, dtype, harness.threads), targets.PEAK_MEGABYTES[dtype]
        scoring = peak_megabytes(_SCORE, *arguments, ids)
        rows.append(
            {
                "Type": dtype,
                f"Scoring {SCORED_TOKENS:,} tokens": Figure(scoring, at_most=most),
                "Generating 128": Figure(peak_megabytes(_GENERATE, *arguments)),
            }
        )
    harness.report.table("Peak private memory in MB, from loading the model on", rows)


@subcommand(options.dtypes)
def xl_memory(harness: Harness) -> None:
    """Peak memory with GPT-2 XL's shape. Takes 7 GB of it, and of the temporary folder."""
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(Path(folder), XL)
        for dtype in harness.dtypes:
            weights = XL.num_bytes(dtype) / 1e6
            peak = peak_megabytes(_GENERATE_IDS, folder, dtype, harness.threads)
            rows.append(
                {
                    "Type": dtype,
                    "Weights, MB": Figure(weights),
                    "Peak, MB": Figure(peak),
                    "Ratio": Figure(peak / weights, RATIO, at_most=targets.XL_MEMORY),
                }
            )
    harness.report.table("Peak private memory with GPT-2 XL's shape", rows)


def first_token(
    harness: Harness, runtime: str, dtype: str, python: Sequence[str] = THIS_PYTHON
) -> Contestant:
    """A contestant that measures the seconds from starting Python to a token."""
    harness.worker(f"{runtime}:{dtype}")  # Downloads the model if it is not cached.

    def seconds(_: int) -> float:
        start, program = time.perf_counter(), _FIRST_TOKEN[runtime]
        with _start(python, program, harness.model, dtype, harness.threads) as process:
            process.stdout.readline()
            waited = time.perf_counter() - start
            _check(process)
        return waited

    return seconds


@subcommand(options.dtypes, TRANSFORMERS, options.rounds(), options.model)
def startup(harness: Harness) -> None:
    """The time from starting Python to the first token, beside transformers."""
    entries, baseline = (
        [("gptkern", dtype) for dtype in harness.dtypes],
        ("transformers", "float32"),
    )
    entries += [baseline] if harness.wants("transformers") else []
    found = harness.take_turns({entry: first_token(harness, *entry) for entry in entries})
    rows = []
    for name, dtype in entries:
        row: Row = {"Runtime": name, "Type": dtype}
        row["Seconds"] = Figure(found.median((name, dtype)), SECONDS)
        if name == "gptkern" and baseline in entries:
            most = targets.FIRST_TOKEN_TIME if dtype == "float32" else None
            share = found.ratio((name, dtype), baseline)
            row["Share of transformers' time"] = Figure(share, SHARE, at_most=most)
        rows.append(row)
    harness.report.table("The first token of a new process", rows)
