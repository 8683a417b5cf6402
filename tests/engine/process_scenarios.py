"""Scenarios that need a process of their own: python process_scenarios.py NAME [ARG]."""

import ctypes
import gc
import mmap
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
from engine_tools import DTYPES, SMALL, assert_same_bits, random_ids

import gptkern
from gptkern import GPT2, Config, ops
from gptkern._checkpoints.untrained import untrained

MEDIUM = Config(vocab_size=4096, context_length=1024, emb_dim=256, n_heads=4, n_layers=4)
MEGABYTE = 2**20


def use(model):
    """Runs every kind of call once, and returns all that they gave."""
    ids = random_ids(model.config, 20)
    return (
        model(ids).tobytes(),
        model.generate_ids([ids, ids[:3]], 3),
        model.generate_ids([ids], 3, temperature=1, top_p=0.9, seed=0),
        model.generate_ids([ids], 3, num_beams=2, repetition_penalty=1.2),
        model.session(ids).fork().feed(1).tobytes(),
        model.with_hooks({"blocks.0.z": lambda x, _: -x})(ids).tobytes(),
        model.score_ids([ids])[0].logprobs.tobytes(),
        ops.matmul(np.ones((40, 70)), np.ones((70, 300)), threads=model.threads).tobytes(),
    )


def status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def private_bytes():
    gc.collect()
    return 1024 * status("RssAnon")


def cap_address_space(more_bytes):
    import resource  # which Windows lacks

    limit = 1024 * status("VmSize") + more_bytes
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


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
    libc["__cxa_atexit"](libc.usleep, ctypes.c_void_p(2_000_000), None)  # outlives Python by 2 s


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


def short_calls_beside_a_long_one():
    model = GPT2.random(MEDIUM, threads=1)
    long_call = threading.Thread(target=model.generate_ids, args=([[1]] * 999, 1000), daemon=True)
    long_call.start()
    time.sleep(0.3)
    interrupt_after(60)  # the long call takes minutes
    for _ in range(10):
        model([1])
    assert long_call.is_alive()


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


def many_calls():
    model = GPT2.random(SMALL, threads=2)
    for _ in range(20):
        use(model)
    memory, threads = private_bytes(), status("Threads")
    for _ in range(1000):
        use(model)
    assert private_bytes() - memory < 2 * MEGABYTE
    assert status("Threads") == threads


def many_loads():
    config = Config(vocab_size=2048, context_length=256, emb_dim=128, n_heads=2, n_layers=2)
    sizes = []
    for index in range(26):
        use(GPT2.random(config, dtype=DTYPES[index % 3], threads=2))
        sizes.append((private_bytes(), status("Threads")))
    (memory, threads), (final_memory, _) = sizes[5], sizes[-1]
    assert final_memory - memory < config.num_bytes(), sizes
    # A thread is counted for a moment after it is joined.
    assert min(count for _, count in sizes[-5:]) <= threads


def many_prompts():
    config = Config(vocab_size=64, context_length=1024, emb_dim=64, n_heads=1, n_layers=8)
    model = GPT2.random(config, threads=2)
    model.generate_ids([[1]] * 500, 2)
    peak = status("VmHWM")
    model.generate_ids([[1]] * 5000, 2)  # a page of cache for each would be 1.3 GB
    assert 1024 * (status("VmHWM") - peak) < 50 * MEGABYTE


def many_views():
    model = GPT2.random(MEDIUM, threads=2)
    root = model.session(random_ids(MEDIUM, 900))
    page = 64 * 2 * MEDIUM.n_layers * MEDIUM.emb_dim * 4
    memory = private_bytes()
    views = [model.with_hooks({"blocks.0.z": lambda x, _: -x}) for _ in range(20)]
    sessions = [view.session([1]) for view in views] + [root.fork() for _ in range(20)]
    for session in sessions:
        session.feed(1)
    # The weights are 40 pages' worth, and the root's past is 15.
    assert private_bytes() - memory < 1.25 * len(sessions) * page
    del root, session, sessions
    assert private_bytes() - memory < 0


def many_sliding_beams():
    config = Config(vocab_size=64, context_length=128, emb_dim=64, n_heads=1, n_layers=16)
    model, prompts = GPT2.random(config, threads=2), [[1] * 200]
    model.generate_ids(prompts, 3, num_beams=8, use_cache=False)
    peak = status("VmHWM")
    model.generate_ids(prompts, 3, num_beams=48)  # pages, which nothing could read, would be 50 MB
    assert 1024 * (status("VmHWM") - peak) < 10 * MEGABYTE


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


def too_many_logits():
    model = GPT2.random(Config(emb_dim=4, n_heads=1, n_layers=1), threads=2)
    expected = use(model)
    cap_address_space(2000 * MEGABYTE)
    try:
        model(np.zeros((43, 1024), int))
    except MemoryError as error:
        assert re.search(r"8\.2\d* GiB|8\.[89]\d* GB", str(error)), error
    else:
        raise AssertionError("8.9 GB fitted into 2")
    assert use(model) == expected


def no_room_for_a_draft(megabytes):
    """The copy of the blocks takes 50 MB, and the quantised head as much again."""
    model = GPT2.random(Config(48_000, 128, 1024, 8, 4, tie_weights=True), threads=1)
    os.environ["GPTKERN_DRAFT"] = "0"
    expected = model.generate_ids([[1]], 6, temperature=1, seed=0)
    likeliest = model([1])[0].argmax()
    cap_address_space(int(megabytes) * MEGABYTE)
    os.environ["GPTKERN_DRAFT"] = "1"
    for _ in range(2):
        assert model.generate_ids([[1]], 6, temperature=1, seed=0) == expected
        assert model.generate_ids([[1]], 1) == [[likeliest]]


def logits_past_two_to_the_31():
    model = GPT2.random(Config(emb_dim=4, n_heads=1, n_layers=1), threads=2)
    ids = random_ids(model.config, 43, 1024).astype(np.int32)
    logits = hollow_floats(ids.size * 50257, solid=1024 * 50257).reshape(ids.size, 50257)
    model._network.engine.logits(ids.ravel(), np.full(43, 1024, np.int64), logits, last_only=False)
    assert_same_bits(logits[:1024], model(ids[0]))
    assert_same_bits(logits[-1024:], model(ids[-1]))


def hollow_floats(count, solid):
    """A huge array in little memory: but for `solid` values at each end, it is one block again."""
    file, block, map_fixed = os.memfd_create("logits"), 16 * MEGABYTE, 0x10
    os.ftruncate(file, 4 * count)
    array = np.frombuffer(mmap.mmap(file, 4 * count), np.float32)
    remap = ctypes.CDLL(None).mmap
    remap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    remap.restype = ctypes.c_void_p
    first = (4 * solid // block + 1) * block
    flags = mmap.MAP_SHARED | mmap.MAP_POPULATE | map_fixed
    for offset in range(first, 4 * (count - solid) - block, block):
        address = array.ctypes.data + offset
        assert (
            remap(address, block, mmap.PROT_READ | mmap.PROT_WRITE, flags, file, first) == address
        )
    return array


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
