"""The default threads and instruction set, on machines that are only described."""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gptkern
from gptkern import GPT2

HERE = Path(__file__).parent
SOURCES = HERE.parents[1] / "csrc"
# The mounts are private: only the one process sees them.
PRIVATE = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
MOUNTS = "mount --bind devices /sys/devices && mount --bind cgroup /sys/fs/cgroup"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Compiles the engine's own code over stand-ins; made_up_machine.cpp says how to call it."""
    if sys.platform != "linux" or not shutil.which("c++"):
        pytest.skip("needs Linux and a compiler")
    folder = tmp_path_factory.mktemp("machines")
    (folder / "sys").mkdir()
    for header in ("windows.h", "sys/sysctl.h"):
        (folder / header).touch()

    @functools.cache
    def compiled(definition):
        path = folder / definition.partition("=")[0]
        flags = ["-std=c++20", f"-D{definition}", "-I", SOURCES, "-I", folder]
        subprocess.check_call(["c++", *flags, HERE / "made_up_machine.cpp", "-o", path])
        return path

    return compiled


def ask(program, *numbers, under=()):
    line = [*under, program, *map(str, numbers)]
    return subprocess.check_output(line, env=os.environ | {"GPTKERN_ISA": ""}, text=True).split()


def linux_with(folder, files):
    """What to put before a command, so that it sees these files in /sys."""
    for name, content in {"devices/none": "", "cgroup/none": "", **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")
    under = [*PRIVATE, f'cd "$0" && {MOUNTS} && exec "$@"', folder]
    if subprocess.run([*under, "true"]).returncode:
        pytest.skip("this system gives no private mounts")
    return under


def each_processor(name, values):
    return {f"devices/system/cpu/cpu{n}/{name}": value for n, value in enumerate(values)}


SIBLINGS = "topology/thread_siblings_list"
SERVER = each_processor(SIBLINGS, [f"{n % 48},{n % 48 + 48}" for n in range(96)])
# Six cores with two threads each, eight efficiency cores, and two more of low power.
LAPTOP = each_processor(SIBLINGS, [*(f"{n & ~1}-{n | 1}" for n in range(12)), *range(12, 22)])
LAPTOP["devices/cpu_atom/cpus"] = "12-19,20,21"
ARM = each_processor("cpu_capacity", [380] * 4 + [870] * 3 + [1024])
LINUX = {
    "hyperthreads": (SERVER, range(96), 48, 0),
    "one thread of each core": (SERVER, range(48, 96), 48, 0),
    "both threads of two cores": (SERVER, [0, 1, 48, 49], 2, 0),
    "a quota": (SERVER | {"cgroup/cpu.max": "250000 100000"}, range(96), 3, 0),
    "a quota above the cores": (SERVER | {"cgroup/cpu.max": "6400000 100000"}, range(96), 48, 0),
    "two kinds of core": (LAPTOP, range(22), 16, 6),
    "some of each kind": (LAPTOP, [10, 11, 12, 19, 21], 4, 1),
    "only performance cores": (LAPTOP, range(12), 6, 0),
    "only efficiency cores": (LAPTOP, range(12, 22), 10, 0),
    "three kinds of core": (ARM, range(8), 8, 4),
    "no topology": ({}, range(5), 5, 0),
}


@pytest.mark.large
@pytest.mark.parametrize(("files", "allowed", "usable", "fast"), LINUX.values(), ids=LINUX)
def test_linux(program, tmp_path, files, allowed, usable, fast):
    found = ask(program("ON_LINUX"), *allowed, under=linux_with(tmp_path, files))
    assert found == [str(usable), str(fast)]


@pytest.mark.large
@pytest.mark.parametrize(("cores", "first_level", "fast"), [(10, 4, 4), (6, 6, 0), (8, 0, 0)])
def test_macos(program, cores, first_level, fast):
    assert ask(program("ON_MACOS"), cores, first_level) == [str(cores), str(fast)]


HYBRID = [(0, 3 << 2 * n, 1) for n in range(6)] + [(0, 1 << n, 0) for n in range(12, 20)]
TWO_GROUPS = [(group, 3 << 2 * n, 0) for group in range(2) for n in range(32)]
WINDOWS = {
    "two kinds of core": (HYBRID, 2**20 - 1, 0, 14, 6),
    "a mask": (HYBRID, 0b11_0000_0000_0111, 0, 4, 2),
    "only efficiency cores": (HYBRID, 255 << 12, 0, 8, 0),
    "a container's cap": (HYBRID, 2**20 - 1, 1250, 3, 6),
    "one group of two": (TWO_GROUPS, 2**64 - 1, 0, 32, 0),
    "both groups": (TWO_GROUPS, 0, 0, 64, 0),
}


@pytest.mark.large
@pytest.mark.parametrize(("cores", "mask", "cap", "usable", "fast"), WINDOWS.values(), ids=WINDOWS)
def test_windows(program, cores, mask, cap, usable, fast):
    numbers = [number for core in cores for number in core]
    assert ask(program("ON_WINDOWS"), mask, cap, *numbers) == [str(usable), str(fast)]


# AVX-VNNI; AVX-512, with VNNI, with bfloat16; AMD's family.
PROCESSORS = {
    "Skylake": ((0, 1, 0, 0, 0), "avx512"),
    "Ice Lake": ((0, 1, 1, 0, 0), "avx512_vnni"),
    "Sapphire Rapids": ((1, 1, 1, 1, 0), "avx512_vnni"),
    "Alder Lake": ((1, 0, 0, 0, 0), "avx2_vnni"),
    "Zen 3": ((0, 0, 0, 0, 25), "avx2"),
    "Zen 4": ((0, 1, 1, 1, 25), "avx512_bf16"),
    "Zen 5": ((1, 1, 1, 1, 26), "avx512_paired"),
    "Zen 5 with AVX-512 hidden": ((1, 0, 0, 0, 26), "avx2_vnni"),
    "a later family": ((1, 1, 1, 1, 27), "avx512_paired"),
}


@pytest.mark.large
@pytest.mark.parametrize(("has", "default"), PROCESSORS.values(), ids=PROCESSORS)
def test_the_default_instruction_set(program, has, default):
    sets = re.findall(r"^ *add_isa\((\w+)", (SOURCES / "cpu/CMakeLists.txt").read_text(), re.M)
    built = " ".join(f"ISA({name})" for name in sets if "neon" not in name)
    assert ask(program(f"GPTKERN_BUILT_ISAS={built}"), *has) == [default]


@pytest.mark.parametrize(("value", "threads"), [("3", 3), ("5,2", 5), (" 7 ", 7), ("99999", 1024)])
def test_omp_num_threads_is_the_default(monkeypatch, value, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert gptkern.info()["threads"] == threads


def test_an_argument_outranks_omp_num_threads(monkeypatch, tiny_config):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert GPT2.random(tiny_config).threads == gptkern.Trainer(tiny_config).threads == 3
    assert GPT2.random(tiny_config, threads=2).threads == 2


@pytest.mark.parametrize("value", ["", "0", "-3", "many", "77x", "77.5"])
def test_nonsense_in_omp_num_threads_is_ignored(monkeypatch, value):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = gptkern.info()["threads"]
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert gptkern.info()["threads"] == cores


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's process interface")
def test_decoding_leaves_the_efficiency_cores_asleep(tmp_path):
    if len(allowed := sorted(os.sched_getaffinity(0))) < 2:
        pytest.skip("needs two cores")
    files = {"devices/cpu_atom/cpus": ",".join(map(str, allowed[1:]))}
    scenario = [sys.executable, HERE / "thread_scenarios.py", "one_performance_core"]
    subprocess.check_call([*linux_with(tmp_path, files), *scenario])
