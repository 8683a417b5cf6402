"""Limits that Linux sets through control groups. The files that state them are stand-ins."""

import json
import subprocess
import sys

import pytest

from gptkern import GPT2
from gptkern._base.system import control_groups

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")


def stand_in(folder, memberships, files):
    (folder / "groups").mkdir()
    (folder / "cgroup").write_text(memberships)
    for name, content in files.items():
        (folder / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "groups" / name).write_text(f"{content}\n")


@pytest.mark.parametrize(
    ("memberships", "tightest", "others"),
    [
        ("0::/\n", "memory.max", {}),
        ("0::/jobs/a:b\n", "jobs/memory.max", {"jobs/a:b/memory.max": "max", "c/memory.max": 1}),
        ("4:memory:/docker/a\n0::/\n", "memory/memory.limit_in_bytes", {}),
        (
            "4:memory:/a\n1:cpu:/b\n",
            "memory/a/memory.limit_in_bytes",
            {"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/b/memory.limit_in_bytes": 1},
        ),
    ],
    ids=["container", "batch job", "version 1 container", "version 1 batch job"],
)
def test_weights_past_the_memory_limit_are_refused(
    tiny_config, tmp_path, monkeypatch, memberships, tightest, others
):
    stand_in(tmp_path, memberships, {tightest: tiny_config.num_bytes("float32") - 1, **others})
    monkeypatch.setattr(control_groups, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(control_groups, "_GROUPS", tmp_path / "groups")
    with pytest.raises(
        MemoryError, match=r"take 0\.3 MB in float32, but this container .* 0\.3 MB"
    ):
        GPT2.random(tiny_config)
    assert GPT2.random(tiny_config, dtype="bfloat16").dtype == "bfloat16"


@pytest.mark.parametrize(
    ("controllers", "folder"),
    [
        ("cpuacct,cpu", "cpu/job"),
        ("cpuacct,cpu", "cpu,cpuacct/job"),
        ("cpu,cpuacct", "cpu,cpuacct"),
    ],
)
def test_a_quota_is_found_however_its_controllers_are_spelt(tmp_path, controllers, folder):
    quota = {f"{folder}/cpu.cfs_{name}_us": 1000 for name in ("quota", "period")}
    stand_in(tmp_path, f"3:cpuset:/\n2:{controllers}:/job/step\n", quota)
    # The mounts are private: only this one process sees them.
    mounts = "mount --bind groups /sys/fs/cgroup && mount --bind cgroup /proc/$$/cgroup"
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*private, mounts], cwd=tmp_path).returncode:
        pytest.skip("this system gives no private mounts")
    script = f'{mounts} && OMP_NUM_THREADS= exec "{sys.executable}" -m gptkern info --json'
    assert json.loads(subprocess.check_output([*private, script], cwd=tmp_path))["threads"] == 1
