"""Memory that grows or runs out: python memory_scenarios.py NAME [ARG]."""

import ctypes
import gc
import mmap
import os
import re
import sys
from pathlib import Path

import numpy as np
from engine_tools import DTYPES, SMALL, assert_same_bits, random_ids
from scenario_tools import MEDIUM, use

from gptkern import GPT2, Config

MEGABYTE = 2**20


def status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def private_bytes():
    gc.collect()
    return 1024 * status("RssAnon")


def cap_address_space(more_bytes):
    import resource  # which Windows lacks

    limit = 1024 * status("VmSize") + more_bytes
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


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
