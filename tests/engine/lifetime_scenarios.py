"""Forks and exits amid calls: python lifetime_scenarios.py NAME [ARG]."""

import ctypes
import multiprocessing
import os
import sys
import threading
import time
from dataclasses import replace

import numpy as np
from engine_tools import SMALL, assert_same_bits, random_ids
from scenario_tools import MEDIUM, use

import gptkern
from gptkern import GPT2, Config
from gptkern._checkpoints.untrained import untrained


def keep_using(model):
    started = threading.Event()

    def loop():
        while True:
            use(model)
            started.set()

    threading.Thread(target=loop, daemon=True).start()
    started.wait()


def fork(moment):
    os.environ["GPTKERN_DRAFT"] = "1"
    model = GPT2.random(SMALL, threads=2)
    expected = use(model)
    if moment == "mid_call":
        keep_using(model)

    def child():
        nonlocal model
        assert use(model) == expected
        model = GPT2.random(SMALL, threads=2)  # and the inherited one is dropped
        assert use(model) == expected

    for _ in range(5):
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        assert process.exitcode == 0
    assert use(model) == expected


def fork_mid_feed():
    inside, forked = threading.Event(), threading.Event()

    def wait(x, _):
        if threading.current_thread() is not threading.main_thread():
            inside.set()
            forked.wait()

    model = GPT2.random(SMALL).with_hooks({"final_norm": wait})
    session = model.session([1, 2])
    threading.Thread(target=session.feed, args=([3],)).start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same_bits(session.logits, model(session.ids)[-1])
    )
    child.start()
    child.join()
    forked.set()
    assert child.exitcode == 0


def fork_mid_step():
    trainer, rows = gptkern.Trainer(SMALL), random_ids(SMALL, 2, 9)

    def fork(call):
        child = multiprocessing.get_context("fork").Process(target=call, daemon=True)
        child.start()
        child.join(20)
        assert child.exitcode == 0

    def is_refused():
        try:
            trainer.loss(rows, rows)
        except RuntimeError as error:
            assert "forked during a step" in str(error)
        else:
            raise AssertionError("the child used weights that may be half updated")

    inside, forked, engine = threading.Event(), threading.Event(), trainer._state.engine

    class Waiting:
        def __getattr__(self, name):
            if threading.current_thread() is not threading.main_thread():
                inside.set()
                forked.wait()
            return getattr(engine, name)

    trainer._state.engine = Waiting()
    for call, in_child in [
        (trainer.step, is_refused),
        (trainer.loss, lambda: trainer.step(rows, rows)),
    ]:
        inside.clear()
        forked.clear()
        (thread := threading.Thread(target=call, args=(rows, rows), daemon=True)).start()
        inside.wait()
        fork(in_child)
        forked.set()
        thread.join()
    assert trainer.steps == 1


def exit_mid_call():
    keep_using(GPT2.random(SMALL, threads=2))


def exit_mid_callback(kind):
    """The engine has called back into Python, which waits for the GIL when the interpreter ends."""
    inside = threading.Event()

    def dawdle(*_):
        inside.set()
        for _ in range(1000):
            time.sleep(0.001)

    class SlowExit:
        def __del__(self, sleep=time.sleep):
            sleep(0.2)

    class SlowTensor:
        def __array__(self, dtype=None, copy=None):
            dawdle()
            return np.zeros((140, 38), np.float32)

    def load():
        checkpoint = untrained(SMALL, 0, None)
        GPT2(replace(checkpoint, tensors={**checkpoint.tensors, "wpe.weight": SlowTensor()}))

    def pack():
        inside.set()
        while True:
            GPT2.random(MEDIUM, dtype="int8", threads=2)

    def hook():
        GPT2.random(SMALL).with_hooks({"final_norm": dawdle})([1])

    sys.modules["slow_exit"] = SlowExit()
    threading.Thread(target={"load": load, "pack": pack, "hook": hook}[kind], daemon=True).start()
    inside.wait()
    time.sleep(0.1)


def exit_before_callback(kind):
    """The engine works on while Python ends, and then comes back to where it was."""
    inside = threading.Event()

    class Embedding:
        def __array__(self, dtype=None, copy=None):
            tensor = np.broadcast_to(np.float32(1), (2_000_000, SMALL.emb_dim))
            inside.set()
            return tensor

    def load():
        checkpoint = untrained(SMALL, 0, None)
        tensors = {**checkpoint.tensors, "lm_head.weight": Embedding(), "wte.weight": Embedding()}
        config = replace(SMALL, vocab_size=2_000_000)
        GPT2(replace(checkpoint, config=config, tensors=tensors), {"dtype": "int8"})

    def hook():
        hooks = {"blocks.0.resid_pre": lambda *_: inside.set(), "final_norm": lambda *_: None}
        model = GPT2.random(Config(8, 8192, 64, 16, 2), threads=1).with_hooks(hooks)
        model([1] * 8192)

    threading.Thread(target={"load": load, "hook": hook}[kind], daemon=True).start()
    inside.wait()
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.usleep, ctypes.c_void_p(2_000_000), None)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
