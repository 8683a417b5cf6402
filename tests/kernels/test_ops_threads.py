"""The kernels share one pool for each Python thread that calls them."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gptkern import ops


def threads_started_by_every_kernel(threads):
    x, row = np.ones((4, 256, 64), np.float32), np.ones(64, np.float32)
    before = set(os.listdir("/proc/self/task"))
    b = ops.pack(np.ones((64, 512), np.float32), threads=threads)
    ops.matmul(x, b, threads=threads)
    ops.linear_cross_entropy(x, b, np.zeros((4, 256), int), threads=threads)
    ops.layer_norm(x, row, row, threads=threads)
    ops.add_layer_norm(x, x, row, row, threads=threads)
    ops.gelu(x, threads=threads)
    ops.softmax(x, threads=threads)
    ops.attention(x, x, x, threads=threads)
    ops.matmul_backward(x, x, x[0, :64], threads=threads)
    ops.attention_backward(x, x, x, x, threads=threads)
    ops.adamw(x, x, x, x, 1, threads=threads)
    return len(set(os.listdir("/proc/self/task")) - before)


@pytest.mark.large  # an emulator has threads of its own
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_all_kernels_run_on_the_same_threads():
    with ThreadPoolExecutor(1) as new_caller:
        assert new_caller.submit(threads_started_by_every_kernel, 4).result() == 3


def test_a_python_thread_that_has_a_pool_can_end():
    """On Windows, ending a pool from within the thread's own exit would hang for ever."""
    x = np.random.default_rng(0).standard_normal((512, 512)).astype(np.float32)
    for _ in range(3):
        with ThreadPoolExecutor(1) as new_caller:
            found = new_caller.submit(ops.gelu, x, threads=3).result()
        np.testing.assert_array_equal(found, ops.gelu(x, threads=1))
