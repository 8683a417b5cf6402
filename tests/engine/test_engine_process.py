"""The engine as a guest in someone else's process."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from engine_tools import SMALL, assert_same_bits, random_rows

from gptkern import ops

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's process interface")
needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")


def run(kind, *scenario):
    script = Path(__file__).with_name(f"{kind}_scenarios.py")
    with subprocess.Popen(
        [sys.executable, "-X", "faulthandler", script, *scenario],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # NumPy's own threads would blur the counts
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            _, errors = process.communicate(timeout=300)
        finally:
            process.kill()
            if sys.platform != "win32":
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # nor may a forked child outlive this
    assert process.returncode == 0, errors


@pytest.mark.parametrize("models", [1, 2])
def test_python_threads_get_the_results_of_taking_turns(models, small_model, device):
    loaded = [small_model(device=device, threads=2) for _ in range(models)]
    rows = random_rows(SMALL, range(2, 10))

    def work(index):
        model, row = loaded[index % models], rows[index]
        return (
            model(row).tobytes(),
            model.generate_ids([row], 3),
            model.score_ids([row])[0].logprobs.tobytes(),
        )

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == list(map(work, range(8)))


def test_python_threads_may_share_a_packed_matrix(dtype, device):
    random = np.random.default_rng(0)
    packed = ops.pack(random.standard_normal((70, 130)), dtype=dtype, device=device)
    inputs = [random.standard_normal((rows, 70)) for rows in range(1, 25)]
    with ThreadPoolExecutor(4) as pool:
        products = list(pool.map(lambda a: ops.matmul(a, packed, threads=1 + len(a) % 3), inputs))
    for a, product in zip(inputs, products, strict=True):
        assert_same_bits(product, ops.matmul(a, packed))


@pytest.mark.large
class TestInAProcessOfItsOwn:
    @needs_fork
    @pytest.mark.parametrize("moment", ["between_calls", "mid_call"])
    def test_a_forked_child_works(self, moment):
        run("lifetime", "fork", moment)

    @needs_fork
    def test_a_forked_child_has_the_logits_of_its_sessions_ids(self):
        run("lifetime", "fork_mid_feed")

    @needs_fork
    def test_a_forked_child_trains_unless_a_step_was_under_way(self):
        run("lifetime", "fork_mid_step")

    def test_python_may_exit_while_a_daemon_thread_is_in_a_call(self):
        run("lifetime", "exit_mid_call")

    @pytest.mark.parametrize("kind", ["load", "pack", "hook"])
    def test_python_may_exit_while_a_daemon_thread_loads_a_model_or_runs_a_hook(self, kind):
        run("lifetime", "exit_mid_callback", kind)

    @linux_only
    @pytest.mark.parametrize("kind", ["load", "hook"])
    def test_python_may_be_gone_when_a_daemon_thread_comes_back_for_it(self, kind):
        run("lifetime", "exit_before_callback", kind)

    def test_a_long_call_lets_other_threads_have_turns(self):
        run("thread", "short_calls_beside_a_long_one")

    def test_a_signal_handler_may_call_the_model_that_its_thread_waits_for(self):
        run("thread", "handler_overtakes_its_own_thread")

    @pytest.mark.parametrize(
        "call",
        [
            "load",
            "logits",
            "score",
            "generate",
            "beams",
            "feed",
            "drafts",
            "kv_free",
            "attention",
            "cross_entropy",
        ],
    )
    def test_an_interrupt_ends_a_long_call_and_leaves_the_model_usable(self, call):
        run("thread", "interrupt", call)

    @linux_only
    def test_one_core_gets_one_thread_and_survives_eight(self):
        run("thread", "one_core")

    @linux_only
    @pytest.mark.parametrize(("processes", "threads", "cores"), ["121", "182", "222"])
    def test_crowded_cores_give_the_same_tokens_without_spinning(self, processes, threads, cores):
        run("thread", "crowd", processes, threads, cores)

    @linux_only
    @pytest.mark.parametrize(
        "quota",
        [
            "echo 50000 100000 > cpu.max",
            "mkdir cpu && echo 1000 > cpu/cpu.cfs_quota_us && echo 1000 > cpu/cpu.cfs_period_us",
        ],
        ids=["version 2", "version 1"],
    )
    def test_a_containers_quota_of_one_core_gets_one_thread(self, quota):
        # The files are stand-ins, which only this process sees.
        private = "unshare --map-root-user --mount sh -c"
        stand_in = "mount -t tmpfs none /sys/fs/cgroup"
        if subprocess.run(f"{private} '{stand_in}'", shell=True).returncode:
            pytest.skip("this system gives no private mounts")
        ask = f'OMP_NUM_THREADS= "{sys.executable}" -m gptkern info --json'
        script = f"{stand_in} && (cd /sys/fs/cgroup && {quota}) && {ask}"
        printed = subprocess.check_output(f"{private} '{script}'", shell=True)
        assert json.loads(printed)["threads"] == 1

    def test_an_idle_model_uses_no_processor_time(self):
        run("thread", "idle")

    def test_subnormals_and_rounding_are_left_as_they_were(self):
        run("thread", "floating_point_mode")

    @linux_only
    @pytest.mark.parametrize(
        "scenario", ["many_calls", "many_loads", "many_prompts", "many_sliding_beams"]
    )
    def test_memory_does_not_grow(self, scenario):
        run("memory", scenario)

    @linux_only
    def test_views_share_the_weights_and_forks_their_past(self):
        run("memory", "many_views")

    @linux_only
    def test_logits_that_do_not_fit_raise_memory_error_with_their_size(self):
        run("memory", "too_many_logits")

    @linux_only
    @pytest.mark.parametrize("megabytes", ["30", "100"])
    def test_generation_goes_on_without_memory_for_a_draft(self, megabytes):
        run("memory", "no_room_for_a_draft", megabytes)

    @linux_only
    def test_logits_past_two_to_the_31_values_are_right(self):
        run("memory", "logits_past_two_to_the_31")
