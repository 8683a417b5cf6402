"""python -m bench wide: prepares each row in each side's process, and has the sides take turns."""

import os
import re
import secrets
import sys
import tempfile
import time
import traceback
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import click
import numpy as np

from bench import options
from bench.harness import Harness, subcommand
from bench.memory import PeakMemory, private_bytes
from bench.report import progress
from bench.runtimes import PEER_ALLOCATOR
from bench.tables import RATIO, Figure, Row
from bench.timing import Samples, fastest_call, take_turns
from bench.wide.case import OURS, Case
from bench.wide.features import AREAS, MEGABYTES, OWN_SECONDS, Call, Feature, features_of
from bench.worker import Worker, release_freed_memory
from gptkern import load_config

# Each peer's process. Any other side is a baseline, and runs in gptkern's.
PROCESSES = dict.fromkeys(("torch", "transformers", "peft"), "torch")
PROCESSES |= dict.fromkeys(("numpy", "tiktoken", "tokenizers", "safetensors"), "numpy")
TURN_SECONDS = 0.02
TOLERANCE = 2e-3  # of the largest number in an answer

Calls = dict[str, Call]  # what a worker holds: the present row's call for each side


def _numbers(answer: Any) -> np.ndarray:
    if isinstance(answer, list | tuple) and answer and not np.isscalar(answer[0]):
        return np.concatenate([_numbers(part) for part in answer])
    if isinstance(answer, str):
        answer = list(answer.encode())
    return np.asarray(answer.detach() if hasattr(answer, "detach") else answer).ravel()


def _prepare(calls: Calls, area: str, name: str, size: Any, case: Case, first: bool) -> None:
    if first:
        calls.clear()
    calls[case.side] = features_of(area)[name].prepare(case, size)


def _warm_up(calls: Calls, side: str, answers: bool) -> np.ndarray | None:
    answer = calls[side]()
    if not answers:
        return None
    numbers = _numbers(answer)
    return numbers[:: len(numbers) // 4096 + 1].astype(np.float64)


def _turn(calls: Calls, side: str, measure: str) -> float:
    if measure == MEGABYTES:
        release_freed_memory(None)
        before, peak = private_bytes(), PeakMemory("self")
        _kept = calls[side]()
        return max(peak.stop() - before / 1e6, (private_bytes() - before) / 1e6, 0.1)
    return calls[side]() if measure == OWN_SECONDS else fastest_call(calls[side], TURN_SECONDS, 1)


def agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    most = 0 if (theirs % 1 == 0).all() else TOLERANCE * np.abs(theirs).max()  # ids are exact
    return ours.shape == theirs.shape and bool(np.abs(ours - theirs).max() <= most)


def _figure(value: float, measure: str) -> Figure:
    if measure == MEGABYTES:
        return Figure(value, "{:,.0f} MB")
    return Figure(value * 1e6, "{:.1f} us") if value < 1e-3 else Figure(value * 1e3, "{:,.1f} ms")


@dataclass
class Run:
    harness: Harness
    seed: int
    only: re.Pattern[str]
    small: bool
    _workers: dict[str, Worker] = field(default_factory=dict)

    def rows(self, area: str, name: str, feature: Feature) -> Iterator[Row]:
        seed = [self.seed, zlib.crc32(f"{area}.{name}".encode())]
        random, sizes, leads = np.random.default_rng(seed), [], []
        for size in feature.sizes:
            sizes += [size(random) for _ in range(feature.draws)] if callable(size) else [size]
        for number, size in enumerate(sizes[:1] if self.small else sizes):
            title = feature.title.format(*size if isinstance(size, tuple) else [size])
            if self.only.search(title):
                try:
                    found = self._measure(area, name, feature, size, [*seed, number])
                except Exception:  # the other rows are still worth having
                    progress(traceback.format_exc())
                    yield {"Area": area, "Row": title, OURS: "failed", "Lead": Figure(0, RATIO, 1)}
                    continue
                row = {"Area": area, "Row": title} | self._verdict(feature, found)
                leads += [row["Lead"].value] if "Lead" in row and row["Lead"].at_least else []
                yield row
        if leads and feature.mean_lead:
            mean = Figure(geometric_mean(leads), RATIO, feature.mean_lead)
            yield {"Area": area, "Row": f"{name}: geometric mean of {len(leads)}", "Lead": mean}

    def _worker(self, side: str, measure: str, row: ExitStack) -> Worker:
        """Memory is measured in a new process, whose allocator keeps nothing for later."""
        process, threads = PROCESSES.get(side, OURS), self.harness.threads
        if measure == MEGABYTES:
            return row.enter_context(Worker(threads, dict))
        if process not in self._workers:
            variables = {"RAYON_NUM_THREADS": str(threads), "HF_HUB_OFFLINE": "1"}
            variables |= PEER_ALLOCATOR if side in PROCESSES else {}
            if process == "numpy" and (held := os.environ.get("OPENBLAS_CORETYPE")):
                self.harness.report.note(f"OPENBLAS_CORETYPE holds NumPy to {held}'s kernels.")
            worker = Worker(threads, dict, environment=variables)
            self._workers[process] = self.harness.cleanup.enter_context(worker)
        return self._workers[process]

    def _measure(
        self, area: str, name: str, feature: Feature, size: Any, seed: list[int]
    ) -> Samples:
        harness, measure = self.harness, feature.measure
        others = [] if isinstance(feature.against, int | float) else feature.against
        sides = [OURS, *(side for side in others if side not in PROCESSES or harness.wants(side))]
        checks = feature.same and any(side in PROCESSES for side in sides)
        turns, answers, used = {}, {}, []
        with ExitStack() as row:
            scratch = Path(row.enter_context(tempfile.TemporaryDirectory(dir=harness.scratch)))
            for side in sides:
                worker = self._worker(side, measure, row)
                case = Case(side, seed, harness.model, harness.threads, scratch)
                worker.call(_prepare, area, name, size, case, worker not in used)
                used.append(worker)
                if feature.warm_up and measure != MEGABYTES:
                    checked = checks and measure != OWN_SECONDS and side in (OURS, *PROCESSES)
                    answers[side] = worker.call(_warm_up, side, checked)
                turns[side] = lambda _, w=worker, side=side: w.call(_turn, side, measure)
            found = take_turns(
                turns, rounds=1 if measure == MEGABYTES else harness.rounds, warm_up=False
            )
        found.warm_up = answers
        return found

    def _verdict(self, feature: Feature, found: Samples) -> Row:
        row: Row = {OURS: _figure(found.median(OURS), feature.measure)}
        if isinstance(feature.against, int | float):
            best, theirs = "its limit", feature.against
            lead = theirs / found.median(OURS)
        elif best := min(set(found.rounds) - {OURS}, key=found.median, default=None):
            theirs, lead = found.median(best), found.ratio(best, OURS)
        else:
            return row
        answers = {side: answer for side, answer in found.warm_up.items() if answer is not None}
        unlike = [side for side, answer in answers.items() if not agree(answers[OURS], answer)]
        return row | {
            "Against": best,
            "Theirs": _figure(theirs, feature.measure),
            "Lead": Figure(lead, RATIO, feature.lead if theirs >= feature.floor else None),
            "Other answers from": ", ".join(unlike),
        }


def _margin(row: Row) -> float:
    lead = row.get("Lead")
    return lead.value / lead.at_least if lead and lead.at_least else np.inf


def _pattern(context: click.Context, parameter: click.Parameter, value: str) -> str:
    try:
        return re.compile(value).pattern
    except re.error as error:
        raise click.BadParameter(str(error)) from error


@subcommand(
    options.some_of("--areas", AREAS, "Areas"),
    click.option("--only", default="", callback=_pattern, help="Rows that match this expression."),
    click.option("--small", is_flag=True, help="Only each feature's first size."),
    click.option("--seed", type=click.IntRange(0), default=lambda: secrets.randbelow(10**6)),
    options.some_of("--peers", list(PROCESSES), "Peers", or_none=True),
    options.rounds(),
    options.model,
)
def wide(harness: Harness, areas: list[str], only: str, small: bool, seed: int) -> None:
    """Every feature on fresh inputs, beside its fastest peer, with the worst first."""
    progress(f"Seed {seed}")
    load_config(harness.model)  # downloads it, so that no side need ask the hub
    run, rows = Run(harness, seed, re.compile(only), small), []
    start = time.monotonic()
    try:
        for area in areas:
            for name, feature in features_of(area).items():
                if feature.measure != MEGABYTES or sys.platform == "linux":
                    for row in run.rows(area, name, feature):
                        rows.append(row)
                        lead = RATIO.format(row["Lead"].value) if "Lead" in row else ""
                        progress(f"{time.monotonic() - start:3.0f} s  {area}: {row['Row']}  {lead}")
    finally:
        harness.report.table("Every feature, from the furthest behind", sorted(rows, key=_margin))
    if not rows:
        raise click.BadParameter("no row matches it", param_hint="--only")
