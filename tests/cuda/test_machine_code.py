"""What nvcc made of the kernels, read back from the installed engine. None of it needs a GPU."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from gptkern import _engine, info


@pytest.fixture(scope="module")
def run_tool():
    """Runs one of the toolkit's programs, which may also come from NVIDIA's wheels."""
    if not info()["cuda_built"] or any("Emulated" in name for name in info()["cuda_devices"]):
        pytest.skip("not built with nvcc")
    wheels = Path(sysconfig.get_path("platlib")).glob("nvidia/*/bin")
    path = os.pathsep.join([os.environ["PATH"], *map(str, wheels)])
    for name in ("cuobjdump", "nvdisasm", "ptxas"):
        if not shutil.which(name, path=path):
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is missing")

    def run(*command, folder=None):
        environment = os.environ | {"PATH": path}
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture(scope="module")
def extracted(run_tool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine_code")
    run_tool("cuobjdump", "-xelf", "all", "-xptx", "all", _engine.__file__, folder=folder)
    return folder


@pytest.fixture(scope="module")
def ptx(extracted):
    """Each kernel's PTX, by its mangled name."""
    text = "".join(path.read_text() for path in extracted.glob("*.ptx"))
    kernels = dict(re.findall(r"\.entry (\w+)(.*?)(?=\.entry |\Z)", text, re.DOTALL))
    assert len(kernels) >= 20
    return kernels


def test_newer_cards_get_ptx_that_they_can_compile(extracted):
    targets = {re.search(r"\.target (\w+)", p.read_text())[1] for p in extracted.glob("*.ptx")}
    assert targets == {"sm_90"}


def test_ptxas_reports_no_spills_for_sm_90(run_tool, extracted, ptx):
    report = "".join(
        run_tool("ptxas", "-v", "-arch=sm_90", path, "-o", extracted / "assembled")
        for path in extracted.glob("*.ptx")
    )
    spills = re.findall(r"(\d+) bytes spill stores, (\d+) bytes spill loads", report)
    assert spills == [("0", "0")] * len(ptx)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_no_shipped_kernel_has_a_stack_to_spill_to(architecture, run_tool, extracted, ptx):
    files = extracted.glob(f"*.{architecture}.cubin")
    report = "".join(run_tool("cuobjdump", "-res-usage", path) for path in files)
    assert re.findall(r"STACK:(\d+)", report) == ["0"] * len(ptx)


@pytest.mark.parametrize(
    ("kernel", "architecture", "instruction"),
    [
        ("matmul_kernel", "sm_80", "HMMA.16816.F32.BF16"),
        ("matmul_kernel", "sm_90a", "HGMMA.64x128x16.F32.BF16"),
        ("score_kernel", "sm_90a", "HGMMA.64x128x16.F32.BF16"),
        ("few_rows_kernel", "sm_90a", "HMMA.16816.F32.BF16"),
        ("tensor_attention_kernel", "sm_90a", "HMMA.16816.F32.BF16"),
    ],
)
def test_bfloat16_runs_on_tensor_cores_and_float32_does_not(
    kernel, architecture, instruction, run_tool, extracted
):
    files = extracted.glob(f"*.{architecture}.cubin")
    (path,) = (path for path in files if kernel.encode() in path.read_bytes())
    listing = run_tool("cuobjdump", "-sass", path)
    forms = re.findall(rf"Function : \w*{kernel}(\w*)(.*?)(?=Function : |\Z)", listing, re.DOTALL)
    float32 = [code for arguments, code in forms if arguments.startswith("If")]
    bfloat16 = [code for arguments, code in forms if not arguments.startswith("If")]
    assert bfloat16
    assert all(instruction in code for code in bfloat16)
    assert not any(re.search("HG?MMA", code) for code in float32)


def test_every_kernel_waits_its_turn_and_no_load_can_jump_the_wait(ptx):
    # The compiler may move a read-only (.nc) load anywhere, since it takes the data to be constant.
    for name, code in ptx.items():
        assert "griddepcontrol.wait" in code, name
        assert "ld.global.nc" not in code, name


def test_no_kernel_has_a_floating_point_atomic(ptx):
    for name, code in ptx.items():
        assert not re.search(r"\b(atom|red)\.\S*\.b?f(16|32|64)", code), name
