"""Each reason why a GPU cannot be used gets its own message, and the CPU goes on working."""

import numpy as np
import pytest

from gptkern import GPT2, Config, info, ops

TINY = Config(19, 8, 4, 1, 1)

TRY_BOTH_DEVICES = """
import gptkern
config = gptkern.Config(19, 8, 4, 1, 1)
assert gptkern.GPT2.random(config)([1, 2]).shape == (2, 19)
assert "libcuda" not in open("/proc/self/maps").read()
for attempt in (
    lambda: gptkern.GPT2.random(config, device="cuda"),
    lambda: gptkern.ops.gelu([1.0], device="cuda"),
):
    try:
        attempt()
    except RuntimeError as error:
        print(error)
print(gptkern.info()["cuda_devices"], gptkern.ops.softmax([0.0]))
"""

INFO = """
from gptkern._tools.main import main
main(["info"])
"""

USE_AFTER_FORK = """
import os, sys, gptkern
config = gptkern.Config(19, 8, 4, 1, 1)
model = gptkern.GPT2.random(config, device="cuda")
before = model.generate_ids([[1]], 3)
if os.fork() == 0:
    for attempt in (lambda: model([1]), lambda: gptkern.ops.gelu([1.0], device="cuda")):
        try:
            attempt()
        except RuntimeError as error:
            print(error)
    del model
    gptkern.GPT2.random(config)([1])
    sys.stdout.flush()
    os._exit(0)
assert os.wait()[1] == 0
assert model.generate_ids([[1]], 3) == before
"""


def test_a_build_without_cuda_says_so():
    if info()["cuda_built"]:
        pytest.skip("built with CUDA")
    with pytest.raises(RuntimeError, match=r"built without CUDA, since \S.*install gptkern again"):
        GPT2.random(TINY, device="cuda")


def test_a_cuda_build_runs_on_the_cpu_where_there_is_no_gpu(run_python):
    if not info()["cuda_built"]:
        pytest.skip("built without CUDA")
    hidden = {"CUDA_VISIBLE_DEVICES": "", "GPTKERN_EMULATOR_GPU": "none"}
    assert "built, but no NVIDIA" in run_python(INFO, **hidden)
    *messages, last = run_python(TRY_BOTH_DEVICES, **hidden).splitlines()
    assert len(messages) == 2
    for message in messages:
        assert message.endswith(("no NVIDIA driver is installed", "no NVIDIA GPU is visible"))
    assert last == "[] [1.]"


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ("no-driver", "no NVIDIA driver is installed"),
        ("old-driver", "the NVIDIA driver supports CUDA 11 and this build needs CUDA 13"),
        ("none", "no NVIDIA GPU is visible"),
        ("turing", "Emulated Turing is too old: it has compute capability 7.5, and 8.0 or later"),
    ],
)
def test_an_unfit_machine_is_told_why_and_lists_no_gpu(machine, cause, emulator, run_python):
    printed = run_python(TRY_BOTH_DEVICES + INFO, GPTKERN_EMULATOR_GPU=machine)
    assert printed.count(cause) == 3
    assert "[] [1.]" in printed and f"built, but {cause}" in printed


def test_a_driver_that_cannot_compile_the_ptx_gets_advice(emulator, run_python):
    printed = run_python(TRY_BOTH_DEVICES, GPTKERN_EMULATOR_GPU="old-jit")
    assert "too old to compile its PTX. Update the driver to one for CUDA 13.0" in printed


@pytest.mark.parametrize("precision", ["int16", "int8"])
def test_integers_are_refused_with_or_without_a_gpu(precision):
    if not info()["cuda_built"]:
        pytest.skip("built without CUDA")
    with pytest.raises(ValueError, match=f"'{precision}' runs only on the CPU"):
        GPT2.random(TINY, dtype=precision, device="cuda")


@pytest.mark.parametrize("precision", ["int16", "int8"])
def test_a_matrix_cannot_be_packed_in_integers_either(gpu, precision):
    with pytest.raises(ValueError, match=f"'{precision}' runs only on the CPU"):
        ops.pack(np.ones((2, 2)), dtype=precision, device="cuda")


def test_a_forked_child_is_told_to_spawn(gpu, run_python):
    assert run_python(USE_AFTER_FORK).count("after a fork") == 2


def test_running_out_of_device_memory_gives_the_sizes(gpu):
    layers, positions = (128, 2**16) if "Emulated" in gpu else (2048, 2**19)
    model = GPT2.random(Config(3, positions, 64, 1, layers, hidden_dim=1), device="cuda")
    cache = layers * positions * 2 * 64 * 4 // 2**20
    with pytest.raises(MemoryError, match=rf"GPU is out of memory: {cache} MiB more .* are free"):
        model.session([1] * positions)
    assert ops.softmax([0.0], device="cuda") == 1
