"""Mixed calls from several threads, with interrupts, reloads and bad inputs (Linux).

Fails unless every result keeps its bits, and memory, threads and open files stay flat.
"""

import ctypes
import gc
import hashlib
import itertools
import marshal
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from random import Random
from statistics import median_low

import click
import numpy as np

from bench import options
from bench.commands.soak_calls import CALLS, FLOAT32_CALLS
from bench.options import DTYPES
from bench.random_checkpoint import write_checkpoint
from bench.report import Report
from bench.tables import Figure
from gptkern import GPT2, Config, Tokenizer, load_tokenizer, ops

SMALL = Config(context_length=160, emb_dim=72, n_heads=3, n_layers=2, tie_weights=True)
SEEDS = 16  # for each call and type
ROUNDS = 40  # each has new threads, and ends with a reading of what the process holds
RELOAD_SHARE = 0.02
GROWTH_ALLOWED = {"private kB": 4096, "threads": 0, "open files": 0}
LOST_AFTER_SECONDS = 60
M_ARENA_MAX = -8  # of glibc's mallopt

Call = Callable[[GPT2, Random], object]


def digest(call: Call, model: GPT2, seed: int) -> bytes:
    # Version 2 is the last that writes equal values alike, whether or not they are one object.
    return hashlib.sha256(marshal.dumps(call(model, Random(seed)), 2)).digest()


class Soak:
    def __init__(self, source: str | Path, tokenizer: Tokenizer) -> None:
        self.source, self.tokenizer = source, tokenizer
        self.expected = {}
        for dtype in DTYPES:
            alone = self.load(dtype, threads=1)
            calls = CALLS + FLOAT32_CALLS if dtype == "float32" else CALLS
            for call, seed in itertools.product(calls, range(SEEDS)):
                self.expected[call, dtype, seed] = digest(call, alone, seed)
        self.cases = list(self.expected)
        self.models = {dtype: self.load(dtype, threads=2) for dtype in DTYPES}
        for model in self.models.values():  # so that working memory is at its full size
            model.score_ids([[row % 2] * 8 for row in range(600)] + [[0] * 8] * 600)
            model.word_surprisal("a")
        self.slowest_interrupt = 0.0

    def load(self, dtype: str, threads: int) -> GPT2:
        return GPT2.from_pretrained(
            self.source, dtype=dtype, threads=threads, tokenizer=self.tokenizer
        )

    def one_call(self, chance: Random, counts: Counter[str]) -> None:
        call, dtype, seed = case = chance.choice(self.cases)
        reload = chance.random() < RELOAD_SHARE
        model = self.load(dtype, chance.randint(1, 4)) if reload else self.models[dtype]
        if digest(call, model, seed) != self.expected[case]:
            raise click.ClickException(f"{call.__name__} changed its result ({dtype}, seed {seed})")
        counts.update([call.__name__] + ["load and drop"] * reload)

    def work(self, chance: Random, end: float) -> Counter[str]:
        counts: Counter[str] = Counter()
        self.one_call(chance, counts)
        while time.monotonic() < end:
            self.one_call(chance, counts)
        return counts

    def work_until_interrupted(self, chance: Random, counts: Counter[str]) -> None:
        """On the main thread. The signal lands in the engine, in Python or in a wait for a turn."""
        model = self.models[chance.choice(DTYPES)]
        long_calls = [
            lambda: model.score_ids([np.zeros(100_000, int)]),
            lambda: model.generate_ids([[0]] * 9, 10_000, stop_at_eos=False),
        ]
        call = chance.choice([*long_calls, *[lambda: self.one_call(chance, counts)] * 4])
        with Interrupter(chance.uniform(0, 0.1)) as interrupter:
            interrupter.start()
            while not interrupter.swallowed:
                call()
                if time.monotonic() > interrupter.sent_at + LOST_AFTER_SECONDS:
                    raise click.ClickException("an interrupt was lost")
        self.slowest_interrupt = max(self.slowest_interrupt, interrupter.delay)
        counts["interrupt"] += 1

    def one_round(self, number: int, seconds: float, workers: int) -> Counter[str]:
        counts: Counter[str] = Counter()
        chance, end = Random(number), time.monotonic() + seconds
        with ThreadPoolExecutor(workers) as pool:
            jobs = [pool.submit(self.work, Random(chance.random()), end) for _ in range(workers)]
            self.work_until_interrupted(chance, counts)
            while time.monotonic() < end:
                self.work_until_interrupted(chance, counts)
        return sum((job.result() for job in jobs), counts)


class Interrupter:
    """Sends this process one SIGINT, and catches the KeyboardInterrupt that comes of it."""

    def __init__(self, wait: float) -> None:
        self.sent_at, self.delay, self.swallowed = float("inf"), 0.0, False
        self._go: SimpleQueue[None] = SimpleQueue()
        self._sender = threading.Thread(target=self._send, args=[wait], daemon=True)

    def __enter__(self) -> "Interrupter":
        self._hook, sys.unraisablehook = sys.unraisablehook, self._in_finaliser
        self._sender.start()
        return self

    def start(self) -> None:
        self._go.put(None)

    def _send(self, wait: float) -> None:
        self._go.get()
        time.sleep(wait)
        self.sent_at = time.monotonic()
        os.kill(os.getpid(), signal.SIGINT)

    def _in_finaliser(self, event: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised there, an interrupt like any other."""
        if event.exc_type is KeyboardInterrupt:
            self.swallowed = True
        else:
            self._hook(event)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        self.delay = time.monotonic() - self.sent_at
        sys.unraisablehook = self._hook
        ours = kind is KeyboardInterrupt and self.delay >= 0  # or else the user's own Ctrl-C
        if not ours:  # it must not hide the failure that is on its way out
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._sender.join()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        return ours


def others_asleep() -> bool:
    others = set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}
    try:
        return all("(sleeping)" in Path(f"/proc/self/task/{n}/status").read_text() for n in others)
    except OSError:  # one has just ended
        return False


def come_to_rest() -> None:
    """Leaves the same threads after each round, whatever its last calls were."""
    ops.gelu([0.0], threads=1)  # in place of the pool that this thread's last kernel used
    gc.collect()
    # Python's join returns before a thread has closed its pool and ended.
    deadline = time.monotonic() + LOST_AFTER_SECONDS
    while not others_asleep():
        if time.monotonic() > deadline:
            raise click.ClickException("a thread does not come to rest")
        time.sleep(0.01)


def holdings() -> dict[str, int]:
    come_to_rest()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # glibc keeps freed memory, which is no leak
    status = dict(re.findall(r"(\w+):\s+(\d+)", Path("/proc/self/status").read_text()))
    return {
        "private kB": int(status["RssAnon"]),
        "threads": int(status["Threads"]),
        "open files": len(os.listdir("/proc/self/fd")),
    }


@options.subcommand(
    click.option("--minutes", default=10.0, type=click.FloatRange(0)),
    click.option(
        "--workers", default=3, type=click.IntRange(1), help="Threads beside the main one."
    ),
    click.option("--model", help="In place of a small random model with GPT-2's tokenizer."),
    fails_on_a_miss=True,
)
def soak(report: Report, minutes: float, workers: int, model: str | None) -> None:
    """Results and memory over minutes of mixed calls from several threads."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has it ignored
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_ARENA_MAX, 1)  # malloc_trim leaves what is free at the top of a thread's arena
    counts: Counter[str] = Counter()
    readings = []
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer = load_tokenizer(model) if model else load_tokenizer()
        load = Soak(model or write_checkpoint(Path(scratch), SMALL), tokenizer)
        for number in range(ROUNDS):
            counts += load.one_round(number, 60 * minutes / ROUNDS, workers)
            readings.append(holdings())

    report.table(
        "Calls", [{"Call": name, "Times": Figure(counts[name])} for name in sorted(counts)]
    )
    compared = sum(counts[call.__name__] for call in CALLS + FLOAT32_CALLS)
    report.note(f"{compared:,} results, each with the bits of one thread working alone.")
    report.note(f"The slowest interrupt took {load.slowest_interrupt:.3f} s.")
    quarter, rows = ROUNDS // 4, []
    for name, allowed in GROWTH_ALLOWED.items():
        values = [reading[name] for reading in readings]
        early, late = median_low(values[quarter : 2 * quarter]), median_low(values[-quarter:])
        rows.append(
            {
                "Held": name,
                "Second quarter": Figure(early),
                "Last quarter": Figure(late),
                "Growth": Figure(late - early, at_most=allowed),
            }
        )
    report.table("What the process holds", rows)
