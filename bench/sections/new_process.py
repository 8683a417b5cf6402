"""What a new process costs: its peak private memory, and the wait for its first token."""

import json
import os
import re
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from bench import targets
from bench.report import SHARE, Figure, Row
from bench.runtimes import PEERS
from bench.session import Session
from bench.worker import NO_TELEMETRY

SCORED_TOKENS = 3000
_LOAD = """
import json, sys
from gptkern import GPT2
model = GPT2.from_pretrained(sys.argv[1], dtype=sys.argv[2], threads=int(sys.argv[3]))
"""
_SCORE = _LOAD + "model.score(model.tokenizer.decode(json.loads(sys.argv[4])))"
_GENERATE = _LOAD + "model.generate('Every effort moves you', 128, stop_at_eos=False)"
_FIRST_TOKEN = _LOAD + "print(ascii(model.generate('Every effort moves you', 1)), flush=True)"
_TRANSFORMERS_FIRST_TOKEN = """
import sys, torch
from transformers import AutoTokenizer, GPT2LMHeadModel
torch.set_num_threads(int(sys.argv[3]))
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = GPT2LMHeadModel.from_pretrained(sys.argv[1], dtype=getattr(torch, sys.argv[2]))
ids = model.generate(**tokenizer('Every effort moves you', return_tensors='pt'), max_new_tokens=1)
print(ascii(tokenizer.decode(ids[0, -1])), flush=True)
"""


def _start(program: str, session: Session, dtype: str, *more: str) -> subprocess.Popen[bytes]:
    environment = os.environ | NO_TELEMETRY | {"TRANSFORMERS_VERBOSITY": "error"}
    environment |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    # Compiling its sources on every start would cost the larger library far more.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-c", program, session.model, dtype, str(session.threads), *more]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)


def _check(process: subprocess.Popen[bytes]) -> None:
    if process.wait():
        raise RuntimeError(f"the measured process ended with status {process.returncode}")


def peak_private_bytes(process: subprocess.Popen[bytes]) -> int:
    """Samples RssAnon every millisecond, since Linux keeps no high-water mark for it."""
    status, peak = Path(f"/proc/{process.pid}/status"), 0
    while process.poll() is None:
        if found := re.search(r"RssAnon:\s*(\d+) kB", status.read_text()):
            peak = max(peak, int(found[1]) * 1024)
        time.sleep(0.001)
    _check(process)
    return peak


def peak_megabytes(session: Session, dtype: str) -> tuple[float, float]:
    """Of a process that scores, and of one that generates."""
    ids = json.dumps(list(islice(cycle(session.ids), SCORED_TOKENS)))
    with _start(_SCORE, session, dtype, ids) as process:
        scoring = peak_private_bytes(process) / 1e6
    with _start(_GENERATE, session, dtype) as process:
        return scoring, peak_private_bytes(process) / 1e6


def memory(session: Session) -> None:
    if sys.platform != "linux":
        session.report.note("Memory is left out: only Linux reports RssAnon.")
        return
    rows: list[Row] = []
    for dtype in session.dtypes:
        scoring, generating = peak_megabytes(session, dtype)
        rows.append(
            {
                "Type": dtype,
                f"Scoring {SCORED_TOKENS:,} tokens": Figure(
                    scoring, at_most=targets.PEAK_MEGABYTES[dtype]
                ),
                "Generating 128": Figure(generating),
            }
        )
    session.report.table("Peak RssAnon in MB, from loading the model on", rows)


def _seconds_to_first_line(program: str, session: Session, dtype: str) -> float:
    start = time.perf_counter()
    with _start(program, session, dtype) as process:
        process.stdout.readline()
        seconds = time.perf_counter() - start
        _check(process)
    return seconds


def first_token(session: Session) -> None:
    session.worker(f"gptkern:{session.dtypes[0]}")  # Downloads the model if it is not cached.
    programs = {("gptkern", dtype): _FIRST_TOKEN for dtype in session.dtypes}
    baseline = "transformers", "float32"
    if session.wants("transformers", *PEERS["transformers"].modules):
        session.worker(":".join(baseline))
        programs[baseline] = _TRANSFORMERS_FIRST_TOKEN
    times: dict[tuple[str, str], list[float]] = {key: [] for key in programs}
    for _ in range(1 + session.rounds):  # The first round may fill caches.
        for (name, dtype), program in programs.items():
            times[name, dtype].append(_seconds_to_first_line(program, session, dtype))
    rows = []
    medians = {key: median(seconds[1:]) for key, seconds in times.items()}
    for (name, dtype), seconds in medians.items():
        row: Row = {"Runtime": name, "Type": dtype, "Seconds": Figure(seconds, "{:.2f}")}
        if name == "gptkern" and baseline in times:
            target = targets.FIRST_TOKEN_TIME if dtype == "float32" else None
            share = seconds / medians[baseline]
            row["Share of transformers' time"] = Figure(share, SHARE, at_most=target)
        rows.append(row)
    session.report.table("The first token of a new process", rows)
