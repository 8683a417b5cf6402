"""Signals, threads and cores: python thread_scenarios.py NAME [ARG]."""

import multiprocessing
import os
import re
import signal
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from engine_tools import DTYPES, SMALL, random_ids
from scenario_tools import MEDIUM, use

import gptkern
from gptkern import GPT2, Config, ops


def interrupt_after(seconds):
    """Counted in processor time, which a busy machine does not stretch. Returns when that is."""
    due = time.process_time() + seconds

    def wait():
        while time.process_time() < due:
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=wait, daemon=True).start()
    return due


def short_calls_beside_a_long_one():
    model = GPT2.random(MEDIUM, threads=1)
    long_call = threading.Thread(target=model.generate_ids, args=([[1]] * 999, 1000), daemon=True)
    long_call.start()
    time.sleep(0.3)
    interrupt_after(60)  # the long call takes minutes
    for _ in range(10):
        model([1])
    assert long_call.is_alive()


def handler_overtakes_its_own_thread():
    """The main thread waits for a model, its handler gets that model, and a third thread asks."""
    model, results = GPT2.random(SMALL, threads=1), []
    held, handled = threading.Event(), threading.Event()

    def call(hook=lambda *_: None):
        results.append(model.with_hooks({"final_norm": hook})([1]).tobytes())

    def hold(*_):
        held.set()
        time.sleep(0.5)  # for the main thread to begin its wait
        signal.raise_signal(signal.SIGINT)
        handled.wait()

    def let_another_ask(*_):
        latecomer.start()
        time.sleep(0.5)

    def handler(*_):
        handled.set()
        holder.join()
        call(let_another_ask)

    holder, latecomer = threading.Thread(target=call, args=(hold,)), threading.Thread(target=call)
    signal.signal(signal.SIGINT, handler)
    holder.start()
    held.wait()
    call()
    latecomer.join()
    assert results == [model([1]).tobytes()] * 4


def interrupt(call):
    os.environ["GPTKERN_DRAFT"] = "1"
    model = GPT2.random(MEDIUM, threads=2)
    expected = use(model)
    long_row, tall = random_ids(MEDIUM, 2_000_000), np.ones((1, 300_000, 16), np.float32)
    # Left alone, each of these takes far longer than is allowed below.
    run = {
        "load": lambda: GPT2.random(Config(8, 8, 512, 1, 1000), dtype="int8", threads=2),
        "logits": lambda: GPT2.random(replace(MEDIUM, vocab_size=2), threads=2)(
            np.ones((999, 999), int)
        ),
        "score": lambda: model.score_ids([long_row]),
        "generate": lambda: model.generate_ids([[1]] * 500, 1000),
        "beams": lambda: model.generate_ids([[1]] * 500, 1000, num_beams=4),
        "feed": lambda: model.feed([model.session() for _ in range(500)], [long_row[:1024]] * 500),
        "drafts": lambda: [model.generate_ids([[1]], 1000) for _ in range(100)],
        "kv_free": lambda: model.generate_ids([long_row[:1024]], 1000, use_cache=False),
        "attention": lambda: ops.attention(tall, tall, tall, threads=2),
        "cross_entropy": lambda: ops.linear_cross_entropy(
            tall, tall[0].T, np.zeros(tall.shape[:2], int), threads=2
        ),
    }[call]
    due = interrupt_after(0.5)
    try:
        run()
    except KeyboardInterrupt:
        late = time.process_time() - due
    else:
        raise AssertionError("the call was not interrupted")
    assert late < 2, f"the two threads ran on for {late:.1f} s between them"
    assert use(model) == expected


def one_performance_core():
    others = set(os.listdir("/proc/self/task"))
    model, prompt = GPT2.random(MEDIUM, threads=2), random_ids(MEDIUM, 900)
    (worker,) = set(os.listdir("/proc/self/task")) - others
    session = model.session(prompt)

    def naps():
        about = Path(f"/proc/self/task/{worker}/status")
        while "sleeping" not in (now := about.read_text()):
            time.sleep(0.01)
        return re.findall(r"ctxt_switches:\s+(\d+)", now)

    def decode(session):
        return [session.feed(token).tobytes() for token in range(9)]

    def generate(model):
        return model.generate_ids([[1]], 9, temperature=1, seed=0, details=True)

    before = naps()
    decoded = decode(session), generate(model)
    assert naps() == before
    model(prompt)
    assert naps() != before
    alone = GPT2.random(MEDIUM, threads=1)
    assert decoded == (decode(alone.session(prompt)), generate(alone))


def one_core():
    os.environ.pop("OMP_NUM_THREADS", None)
    expected = use(GPT2.random(SMALL, threads=1))
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    assert gptkern.info()["threads"] == GPT2.random(SMALL).threads == 1
    assert use(GPT2.random(SMALL, threads=8)) == expected


def crowd(processes, threads, cores):
    """Threads that spin for a core that another holds would burn many times the job's own work."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    alone, expected = decoding_cost(1)
    with multiprocessing.get_context("fork").Pool(int(processes)) as pool:
        for crowded, tokens in pool.map(decoding_cost, [int(threads)] * int(processes), 1):
            assert tokens == expected
            assert crowded < 4 * alone, f"{crowded:.2f} s of processor time, against {alone:.2f}"


def decoding_cost(threads):
    """In processor time, which a busy machine does not stretch."""
    model, runs = GPT2.random(replace(MEDIUM, emb_dim=512, n_layers=2), threads=threads), []
    for _ in range(3):
        start = time.process_time()
        tokens = model.generate_ids([[1]], 60, temperature=1, seed=0)
        runs.append((time.process_time() - start, tokens))
    return min(runs)


def idle():
    model = GPT2.random(SMALL, threads=4)
    use(model)
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.01


def floating_point_mode():
    for dtype in DTYPES:
        use(GPT2.random(SMALL, dtype=dtype, threads=2))
    smallest = np.array([1], np.uint32).view(np.float32)
    assert (smallest * np.float32(2)).view(np.uint32) == 2
    assert (np.float32(1) + np.array([2**-25, -(2**-26)], np.float32) == 1).all()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
